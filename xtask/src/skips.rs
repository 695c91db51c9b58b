//! Leaving out the parts of a task for which this machine lacks something, and saying so.

use anyhow::{Result, bail};
use build_support::{Tool, find_libclang};

/// The parts of a task that could not run.
#[derive(Default)]
pub struct Skips {
    reasons: Vec<String>,
}

impl Skips {
    /// Whether a part can run, given the search for what it needs. Under `CI=true`, nothing may be skipped.
    pub fn allow<T>(&mut self, part: &str, search: &Result<T, String>) -> Result<bool> {
        let Err(why) = search else { return Ok(true) };
        if std::env::var_os("CI").is_some_and(|value| value == "true") {
            bail!("cannot run {part}: {why}");
        }
        self.reasons.push(format!("{part}: {why}"));
        Ok(false)
    }
}

/// The skips are reported however the task ends, so that a failure elsewhere does not hide them.
impl Drop for Skips {
    fn drop(&mut self) {
        for reason in &self.reasons {
            eprintln!("SKIPPED {reason}");
        }
    }
}

/// Looks for what it takes to build the device backends and their stand-ins.
pub fn find_device_tools() -> Result<(), String> {
    if !cfg!(target_os = "linux") {
        return Err("the device backends need Linux".into());
    }
    Tool::CXX.find()?;
    Tool::CMAKE.find()?;
    find_libclang()?;
    Ok(())
}

/// Cargo's flags for as much of the workspace as can be built.
pub fn buildable_packages(has_devices: bool) -> &'static [&'static str] {
    if has_devices {
        &["--workspace", "--all-features"]
    } else {
        &["--workspace", "--exclude", "oarlock-sim"]
    }
}
