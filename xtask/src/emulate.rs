//! `cargo xtask emulate`: the kernels' tests under QEMU, on processors that this machine is not.

use std::process::Command;

use anyhow::{Error, Result};
use build_support::Tool;

use crate::shell::{Run, cargo};

/// QEMU's names for a processor without AVX, and for one with AVX but without AVX2.
const OLD_PROCESSORS: [&str; 2] = ["Nehalem", "SandyBridge,-x2apic,-tsc-deadline"];

pub fn test() -> Result<()> {
    for processor in OLD_PROCESSORS {
        let runner = format!("{} -cpu {processor}", find(Tool::QEMU_X86_64)?);
        kernel_tests(&[]).env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", runner).run_some_tests()?;
    }
    let runner = format!("{} -L /usr/aarch64-linux-gnu", find(Tool::QEMU_AARCH64)?);
    kernel_tests(&["--target", "aarch64-unknown-linux-gnu"])
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", find(Tool::CC_AARCH64)?)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", runner)
        .run_some_tests()
}

fn find(tool: Tool) -> Result<String> {
    Ok(tool.find().map_err(Error::msg)?.display().to_string())
}

/// A short run of the kernels' tests. Emulation is slow, and a wrong instruction shows in the first few cases.
fn kernel_tests(cargo_flags: &[&str]) -> Command {
    let mut test = cargo();
    test.args(["test", "--package", "oarlock-phi", "--test", "kernels"]).args(cargo_flags);
    test.args(["--", "--skip", "larger_than_the_cache"]).env("OARLOCK_TEST_CASES", "8");
    test
}
