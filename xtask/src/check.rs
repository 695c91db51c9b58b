//! Tests and linters.

use std::path::PathBuf;

use anyhow::{Result, bail};
use build_support::{Tool, find_libclang};

use crate::build::wheel;
use crate::shell::{Run, cargo, target};
use crate::stand_ins;
use crate::venv::{DEVELOPMENT, LINTERS, PADDLE_2, PADDLE_3};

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

    fn allow_plugins(&mut self, part: &str) -> Result<bool> {
        self.allow(
            part,
            if cfg!(target_os = "linux") { Tool::CXX.find() } else { Err("they need Linux".into()) },
        )
    }

    fn report(self) {
        self.0.iter().for_each(|skip| eprintln!("SKIPPED {skip}"));
    }
}

/// Cargo's arguments for every package that can be built.
fn packages(has_plugins: bool) -> &'static [&'static str] {
    if has_plugins {
        &["--workspace", "--all-features"]
    } else {
        &["--workspace", "--exclude", "oarlock-sim"]
    }
}

pub fn test() -> Result<()> {
    let mut skips = Skips::default();
    let has_python = skips.allow("the Python tests", Tool::PYTHON.find())?;
    let has_plugins = skips.allow_plugins("the tests of device plugins")?;
    let mut variables = if has_plugins { stand_ins::build()? } else { Vec::new() };
    let mut headers = Vec::<(&str, PathBuf)>::new();
    let has_wheels =
        if cfg!(target_arch = "x86_64") { Ok(()) } else { Err("they use its x86-64 wheels".into()) };
    if has_python && has_plugins && skips.allow("the tests beside Paddle", has_wheels)? {
        let (paddle2, paddle3) = (PADDLE_2.install()?, PADDLE_3.install()?);
        headers = vec![
            ("PADDLE2_INCLUDE", paddle2.paddle_include()?),
            ("PADDLE3_INCLUDE", paddle3.paddle_include()?),
        ];
        variables.push(("PADDLE3_PYTHON", paddle3.interpreter()));
    }
    for mpi in [Tool::MPICH, Tool::OPEN_MPI] {
        let launcher = Tool::IP.find().and(mpi.find());
        if skips.allow("the tests over an MPI", launcher.clone())? {
            variables.extend(launcher.map(|path| (mpi.variable, path)));
        }
    }
    // With these settings a missing event or hold on a buffer gives a wrong answer every time.
    let mut rust = cargo();
    rust.env("OARLOCK_SIM", "lazy,poison");
    if !headers.is_empty() && skips.allow("the check of the plugin interface's layout", find_libclang())? {
        rust.envs(headers.clone());
    }
    rust.arg("test")
        .args(packages(has_plugins))
        .args(["--exclude", "oarlock-pybind"])
        .envs(variables.clone())
        .run()?;
    if has_python {
        // A debug build, since it verifies the IR after each pass and checks arithmetic for overflow.
        let (venv, backends) = (DEVELOPMENT.install()?, if has_plugins { "all" } else { "cpu" });
        venv.install_wheel(&wheel(backends, false, &target().join("debug/wheels"))?)?;
        venv.module("pytest").env_remove("CUSTOM_DEVICE_ROOT").envs(variables).envs(headers).run()?;
    }
    skips.report();
    Ok(())
}

pub fn lint() -> Result<()> {
    let mut skips = Skips::default();
    cargo().args(["fmt", "--all", "--check"]).run()?;
    let packages = packages(skips.allow_plugins("clippy on the plugin host")?);
    cargo().arg("clippy").args(packages).args(["--all-targets", "--", "--deny", "warnings"]).run()?;
    if skips.allow("ruff and mypy", Tool::PYTHON.find())? {
        let venv = LINTERS.install()?;
        venv.module("ruff").arg("check").run()?;
        venv.module("ruff").args(["format", "--check"]).run()?;
        venv.module("mypy").run()?;
    }
    skips.report();
    Ok(())
}
