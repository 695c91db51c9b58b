//! The kernels' tests on processors that this machine is not.

use anyhow::{Error, Result};
use build_support::Tool;

use crate::shell::{Run, cargo};

const QUICK: [&str; 3] = ["--", "--skip", "larger_than_the_cache"];

pub fn test() -> Result<()> {
    let find = |tool: Tool| tool.find().map(|path| path.display().to_string()).map_err(Error::msg);
    let kernels = || {
        let mut test = cargo();
        // Emulation is slow, and a wrong instruction shows in the first few cases.
        test.args(["test", "--package", "oarlock-phi", "--test", "kernels"]).env("OARLOCK_TEST_CASES", "8");
        test
    };
    for processor in ["Nehalem", "SandyBridge,-x2apic,-tsc-deadline"] {
        let runner = format!("{} -cpu {processor}", find(Tool::QEMU_X86_64)?);
        kernels().args(QUICK).env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", runner).run()?;
    }
    let runner = format!("{} -L /usr/aarch64-linux-gnu", find(Tool::QEMU_AARCH64)?);
    kernels()
        .args(["--target", "aarch64-unknown-linux-gnu"])
        .args(QUICK)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", find(Tool::CC_AARCH64)?)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", runner)
        .run()
}
