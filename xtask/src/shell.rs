//! Running programs from the workspace's root.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Environment variables, by name, for the programs that a task starts.
pub type Variables = BTreeMap<&'static str, PathBuf>;

/// The workspace's root.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Cargo's target directory, which also holds everything that the tasks set up.
pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// A command that runs in the workspace's root.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).env("PYTHONDONTWRITEBYTECODE", "1").env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    // Cargo set these variables to describe xtask itself. Build scripts that watch them would run again.
    let describes_xtask = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(describes_xtask) {
            command.env_remove(name);
        }
    }
    command
}

/// The Cargo that built xtask.
pub fn cargo() -> Command {
    command(env!("CARGO"))
}

/// Ways to run a command that turn its failure into an error.
pub trait Run {
    /// Shows the command, and runs it.
    fn run(&mut self) -> Result<()>;

    /// Runs the command, and returns its standard output.
    fn read(&mut self) -> Result<String>;

    /// Like [`Run::run`], for `cargo test` with a filter. Cargo succeeds even if the filter matches no test,
    /// or only ignored ones; this does not.
    fn run_some_tests(&mut self) -> Result<()>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let line = command_line(self);
        eprintln!("$ {line}");
        let status = self.status().with_context(|| format!("cannot start `{line}`"))?;
        ensure!(status.success(), "`{line}` failed ({status})");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let line = command_line(self);
        let output =
            self.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start `{line}`"))?;
        ensure!(output.status.success(), "`{line}` failed ({})", output.status);
        Ok(String::from_utf8(output.stdout)?)
    }

    fn run_some_tests(&mut self) -> Result<()> {
        let line = command_line(self);
        eprintln!("$ {line}");
        let mut child =
            self.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot start `{line}`"))?;
        let mut passed = 0;
        for printed in BufReader::new(child.stdout.take().context("the output is not piped")?).split(b'\n') {
            let printed = String::from_utf8_lossy(&printed?).into_owned();
            println!("{printed}");
            passed += passed_count(&printed).unwrap_or(0);
        }
        let status = child.wait()?;
        ensure!(status.success(), "`{line}` failed ({status})");
        ensure!(passed > 0, "`{line}` ran no test");
        Ok(())
    }
}

/// The count in a summary such as `test result: ok. 7 passed; 0 failed; …`.
fn passed_count(line: &str) -> Option<usize> {
    let (before, _) = line.strip_prefix("test result: ")?.split_once(" passed;")?;
    before.rsplit(' ').next()?.parse().ok()
}

fn command_line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_run_in_which_no_test_passed_fails() {
        let run = |summary: &str| command("echo").arg(summary).run_some_tests();
        assert!(run("test result: ok. 10 passed; 0 failed; 0 ignored").is_ok());
        let error = run("test result: ok. 0 passed; 0 failed; 3 ignored").unwrap_err();
        assert!(error.to_string().ends_with("ran no test"), "{error}");
    }
}
