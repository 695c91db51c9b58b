//! Writing files in the folder that Cargo gives to a build script.

use std::path::{Path, PathBuf};

/// The folder for what the calling build script generates.
pub(crate) fn out_dir() -> Result<PathBuf, String> {
    let folder = std::env::var_os("OUT_DIR").ok_or("this is not a build script")?;
    Ok(folder.into())
}

pub(crate) fn write(path: &Path, text: &str) -> Result<(), String> {
    std::fs::write(path, text).map_err(|why| format!("cannot write {}: {why}", path.display()))
}
