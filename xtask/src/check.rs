//! Tests and linters.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Result, bail};
use build_support::{Backend, Tool, find_libclang};
use clap::Args;

use crate::build::{wheel, wheel_with};
use crate::shell::{Run, cargo, target};
use crate::stand_ins::{self, Variables};
use crate::venv::{CLIENT, DEVELOPMENT, LINTERS, NVRTC, PADDLE_2, PADDLE_3};

/// The parts of a task that lacked a system tool.
#[derive(Default)]
struct Skips(Vec<String>);

impl Skips {
    /// Whether a part can run, given the search for what it needs. Under `CI=true`, nothing may be skipped.
    fn allow<T>(&mut self, part: &str, search: Result<T, String>) -> Result<bool> {
        let Err(why) = search else { return Ok(true) };
        if std::env::var_os("CI").is_some_and(|value| value == "true") {
            bail!("cannot run {part}: {why}");
        }
        self.0.push(format!("{part}: {why}"));
        Ok(false)
    }

    fn allow_devices(&mut self, part: &str) -> Result<bool> {
        let has_linux = if cfg!(target_os = "linux") { Ok(()) } else { Err("they need Linux".into()) };
        self.allow(part, has_linux.and(Tool::CXX.find()).and(Tool::CMAKE.find()).and(find_libclang()))
    }

    fn report(self) {
        self.0.iter().for_each(|skip| eprintln!("SKIPPED {skip}"));
    }
}

/// A Cargo command on every package that can be built.
fn on_workspace(task: &str, has_devices: bool, variables: &Variables) -> Command {
    let mut command = cargo();
    command.args([task, "--workspace"]).envs(variables.clone());
    command.args(if has_devices { &["--all-features"][..] } else { &["--exclude", "oarlock-sim"] });
    command
}

/// Run all tests, Rust and Python, with stand-ins for the devices
#[derive(Args)]
pub struct Test {
    /// Run this backend's tests on real hardware instead
    #[arg(long, value_parser = ["cuda"])]
    backend: Option<String>,
}

impl Test {
    pub fn run(self) -> Result<()> {
        if self.backend.is_some() { crate::gpu::test() } else { test() }
    }
}

fn test() -> Result<()> {
    let mut skips = Skips::default();
    let has_python = skips.allow("the Python tests", Tool::PYTHON.find())?;
    let has_devices = skips.allow_devices("the tests of devices")?;
    let mut variables = Variables::new();
    if has_devices {
        variables =
            [stand_ins::plugin()?, stand_ins::vendors()?, vec![("OARLOCK_TEST_GPU", "stand-in".into())]]
                .concat();
    }
    let has_wheels =
        if cfg!(target_arch = "x86_64") { Ok(()) } else { Err("they use its x86-64 wheels".into()) };
    if has_python && has_devices && skips.allow("the tests beside Paddle", has_wheels)? {
        let (paddle2, paddle3, client) = (PADDLE_2.install()?, PADDLE_3.install()?, CLIENT.install()?);
        variables.extend([
            ("PADDLE2_INCLUDE", paddle2.site_packages()?.join("paddle/include")),
            ("PADDLE3_INCLUDE", paddle3.site_packages()?.join("paddle/include")),
            ("CLIENT_PYTHON", client.interpreter()),
            ("PADDLE2_PYTHON", paddle2.interpreter()),
            ("PADDLE3_PYTHON", paddle3.interpreter()),
        ]);
    }
    for mpi in [Tool::MPICH, Tool::OPEN_MPI] {
        let launcher = Tool::IP.find().and(mpi.find());
        if skips.allow("the tests over an MPI", launcher.clone())? {
            variables.extend(launcher.map(|path| (mpi.variable, path)));
        }
    }
    let rust = || {
        let mut rust = on_workspace("test", has_devices, &variables);
        // With these settings a missing event or hold on a buffer gives a wrong answer every time.
        rust.args(["--exclude", "oarlock-pybind"]).env("OARLOCK_SIM", "lazy,poison");
        rust
    };
    rust().run()?;
    if has_devices {
        for without in ["", "cublaslt,cudnn"] {
            let mut kernels = rust();
            kernels.args([
                "--test",
                "kernels",
                "gpu::",
                "--",
                "--include-ignored",
                "--skip",
                "every_kernel_compiles",
            ]);
            kernels.env("OARLOCK_CUDA_WITHOUT", without).run()?;
        }
    }
    if has_devices && has_python {
        let nvrtc = NVRTC.install()?.site_packages()?.join("nvidia/cuda_nvrtc/lib");
        let mut compile = rust();
        compile.args(["--test", "kernels", "gpu::every_kernel_compiles", "--", "--include-ignored"]);
        compile.env("OARLOCK_CUDA_PATH", nvrtc).run()?;
    }
    if has_python {
        // A debug build, since it verifies the IR after each pass and checks arithmetic for overflow.
        let (venv, backends) = (DEVELOPMENT.install()?, if has_devices { "all" } else { "cpu" });
        venv.install_wheel(&wheel_with(backends, false, &target().join("debug/wheels"), &variables)?)?;
        venv.module("pytest").env_remove("CUSTOM_DEVICE_ROOT").envs(variables).run()?;
    }
    skips.report();
    Ok(())
}

pub fn differential(args: &[OsString]) -> Result<()> {
    let (venv, cases) = (DEVELOPMENT.install()?, target().join("differential"));
    venv.install_wheel(&wheel("cpu", true, &target().join("wheels"))?)?;
    if cases.exists() {
        std::fs::remove_dir_all(&cases)?;
    }
    let paddles = [
        ("PADDLE2_PYTHON", PADDLE_2.install()?.interpreter()),
        ("PADDLE3_PYTHON", PADDLE_3.install()?.interpreter()),
    ];
    venv.python().arg("tests/differential/compare.py").arg(cases).args(args).envs(paddles).run()
}

pub fn write_operators() -> Result<()> {
    let test = ["test", "--package", "oarlock-fluid", "--lib", "--features", "cuda", "catalogue"];
    cargo().args(test).env("OARLOCK_UPDATE_DOCS", "1").run()
}

pub fn lint() -> Result<()> {
    const STRICT: [&str; 3] = ["--", "--deny", "warnings"];
    let mut skips = Skips::default();
    cargo().args(["fmt", "--all", "--check"]).run()?;
    crate::structure::Structure::default().run()?;
    let has_devices = skips.allow_devices("clippy on the backends")?;
    let variables = if has_devices { stand_ins::vendors()? } else { Vec::new() };
    on_workspace("clippy", has_devices, &variables).arg("--all-targets").args(STRICT).run()?;
    const FUZZ: [&str; 2] = ["--manifest-path", "fuzz/Cargo.toml"];
    cargo().args(["fmt", "--check"]).args(FUZZ).run()?;
    if has_devices {
        cargo().arg("clippy").args(FUZZ).arg("--target-dir").arg(target()).args(STRICT).run()?;
    }
    // Only phi has code that depends on the backend.
    for backend in Backend::ALL.iter().filter(|_| has_devices) {
        let features = backend.feature.unwrap_or_default();
        cargo()
            .args(["clippy", "--package", "oarlock-phi", "--features", features])
            .args(STRICT)
            .envs(variables.clone())
            .run()?;
    }
    if skips.allow("ruff and mypy", Tool::PYTHON.find())? {
        let venv = LINTERS.install()?;
        venv.module("ruff").arg("check").run()?;
        venv.module("ruff").args(["format", "--check"]).run()?;
        venv.module("mypy").run()?;
    }
    skips.report();
    Ok(())
}
