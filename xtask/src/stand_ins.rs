//! The simulated devices.

use std::path::PathBuf;

use anyhow::{Error, Result};
use build_support::{Tool, XpuSdk};

use crate::shell::{Run, cargo, command, target};

pub type Variables = Vec<(&'static str, PathBuf)>;

/// Builds the `sim` plugin, and returns the variables that make it visible.
pub fn plugin() -> Result<Variables> {
    cargo().args(["build", "--package", "oarlock-sim"]).run()?;
    let plugins = target().join("stand-ins/plugins");
    std::fs::create_dir_all(&plugins)?;
    // Renamed into place, as writing over a library would break a process that has it loaded.
    std::fs::copy(target().join("debug/libsim.so"), plugins.join("libsim.new"))?;
    std::fs::rename(plugins.join("libsim.new"), plugins.join("libsim.so"))?;
    Ok(vec![("CUSTOM_DEVICE_ROOT", plugins)])
}

/// The same for CUDA's libraries and the XPU SDK. Their kernels get a cache apart from the user's.
pub fn vendors() -> Result<Variables> {
    let (cmake, built) = (Tool::CMAKE.find().map_err(Error::msg)?, target().join("stand-ins/vendors"));
    // The standard output is for the shell.
    command(&cmake).args(["-S", "tests/stand-ins", "-B"]).arg(&built).stdout(std::io::stderr()).run()?;
    let jobs = std::thread::available_parallelism()?.to_string();
    command(&cmake).arg("--build").arg(&built).args(["--parallel", &jobs]).stdout(std::io::stderr()).run()?;
    Ok(vec![
        ("OARLOCK_CUDA_PATH", built.join("cuda")),
        ("OARLOCK_CACHE_DIR", target().join("stand-ins/cache")),
        (XpuSdk::VARIABLE, built.join("xpu")),
    ])
}

/// Prints only lines for a shell to evaluate.
pub fn print_exports() -> Result<()> {
    for (variable, path) in [plugin()?, vendors()?].concat() {
        println!("export {variable}='{}'", path.display().to_string().replace('\'', r"'\''"));
    }
    Ok(())
}
