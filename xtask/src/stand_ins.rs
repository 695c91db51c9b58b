//! The simulated devices.

use std::path::PathBuf;

use anyhow::Result;

use crate::shell::{Run, cargo, target};

/// Builds the `sim` plugin, and returns the variables that make it visible.
pub fn build() -> Result<Vec<(&'static str, PathBuf)>> {
    cargo().args(["build", "--package", "oarlock-sim"]).run()?;
    let plugins = target().join("stand-ins/plugins");
    std::fs::create_dir_all(&plugins)?;
    // Renamed into place, as writing over a library would break a process that has it loaded.
    std::fs::copy(target().join("debug/libsim.so"), plugins.join("libsim.new"))?;
    std::fs::rename(plugins.join("libsim.new"), plugins.join("libsim.so"))?;
    Ok(vec![("CUSTOM_DEVICE_ROOT", plugins)])
}

/// Prints only lines for a shell to evaluate.
pub fn print_exports() -> Result<()> {
    for (variable, path) in build()? {
        println!("export {variable}='{}'", path.display().to_string().replace('\'', r"'\''"));
    }
    Ok(())
}
