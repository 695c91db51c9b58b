//! Tests and linters.

use anyhow::{Result, bail};
use build_support::Tool;

use crate::build::wheel;
use crate::shell::{Run, cargo, target};
use crate::venv::{DEVELOPMENT, LINTERS};

/// The parts of a task that lacked a system tool.
#[derive(Default)]
struct Skips(Vec<String>);

impl Skips {
    /// Whether a part can run. Under `CI=true`, nothing may be skipped.
    fn allow(&mut self, part: &str, tool: Tool) -> Result<bool> {
        let Err(why) = tool.find() else { return Ok(true) };
        if std::env::var_os("CI").is_some_and(|value| value == "true") {
            bail!("cannot run {part}: {why}");
        }
        self.0.push(format!("{part}: {why}"));
        Ok(false)
    }

    fn report(self) {
        self.0.iter().for_each(|skip| eprintln!("SKIPPED {skip}"));
    }
}

pub fn test() -> Result<()> {
    let mut skips = Skips::default();
    let has_python = skips.allow("the Python tests", Tool::PYTHON)?;
    cargo().args(["test", "--workspace", "--exclude", "oarlock-pybind"]).run()?;
    if has_python {
        // A debug build, since it verifies the IR after each pass and checks arithmetic for overflow.
        let venv = DEVELOPMENT.install()?;
        venv.install_wheel(&wheel("all", false, &target().join("debug/wheels"))?)?;
        venv.module("pytest").run()?;
    }
    skips.report();
    Ok(())
}

pub fn lint() -> Result<()> {
    let mut skips = Skips::default();
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo()
        .args(["clippy", "--workspace", "--all-targets", "--all-features", "--", "--deny", "warnings"])
        .run()?;
    if skips.allow("ruff and mypy", Tool::PYTHON)? {
        let venv = LINTERS.install()?;
        venv.module("ruff").arg("check").run()?;
        venv.module("ruff").args(["format", "--check"]).run()?;
        venv.module("mypy").run()?;
    }
    skips.report();
    Ok(())
}
