//! The tests on a real GPU, here or on a machine that has no cargo and no network.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::build::wheel;
use crate::shell::{Run, cargo, command, target};
use crate::venv::{CUDA, DEVELOPMENT};

/// What the tests and the benchmark read, beside the wheel.
const PACKED: [&str; 6] =
    ["tests/python", "tests/fixtures", "tests/training", "examples/digits", "bench", "pyproject.toml"];

fn kernel_tests() -> Result<PathBuf> {
    let mut build = cargo();
    build.args(
        "test --package oarlock-phi --features cuda --test kernels --no-run --message-format json".split(' '),
    );
    let output = build.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the kernels' tests do not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let program =
        messages.flatten().filter_map(|message| message["executable"].as_str().map(PathBuf::from)).last();
    program.context("cargo built no test")
}

/// The script that runs them, whether packed or not.
fn script(python: &Path, kernels: &Path) -> Command {
    let mut script = command("sh");
    script.arg("tests/gpu.sh").env("PYTHON", python).env("KERNEL_TESTS", kernels);
    script
}

pub fn test() -> Result<()> {
    let venv = CUDA.install()?;
    venv.install_wheel(&wheel("cuda", true, &target().join("gpu/wheels"))?)?;
    script(&venv.interpreter(), &kernel_tests()?).run()
}

/// Pack the GPU tests and a benchmark beside PyTorch as target/gpu-kit.tar.gz
#[derive(Args)]
pub struct Pack {
    /// Add NumPy and NVIDIA's libraries, for a machine that has no PyTorch to bring them
    #[arg(long)]
    libraries: bool,
}

impl Pack {
    pub fn run(self) -> Result<()> {
        let (kit, wheel) = (target().join("gpu-kit"), wheel("cuda", true, &target().join("gpu/wheels"))?);
        if kit.exists() {
            std::fs::remove_dir_all(&kit)?;
        }
        let install = || {
            let mut pip = DEVELOPMENT.install()?.module("pip");
            pip.args(["install", "--quiet", "--no-compile", "--target"]).arg(kit.join("site"));
            anyhow::Ok(pip)
        };
        // The last two are what pytest needs under Python 3.10.
        install()?
            .args(["pytest", "exceptiongroup", "tomli"])
            .args(if self.libraries { CUDA.packages } else { &[] })
            .run()?;
        install()?.args(["--no-deps", "--upgrade"]).arg(wheel).run()?;
        command("cp").args(["--recursive", "--parents", "tests/gpu.sh"]).args(PACKED).arg(&kit).run()?;
        command("strip").arg(kernel_tests()?).arg("-o").arg(kit.join("kernel-tests")).run()?;
        let archive = target().join("gpu-kit.tar.gz");
        command("tar").arg("-czf").arg(&archive).arg("-C").arg(target()).arg("gpu-kit").run()?;
        println!("{}: unpack it, and run `sh gpu-kit/tests/gpu.sh --bench`", archive.display());
        Ok(())
    }
}
