//! The library that exports Paddle's kernel interface and holds the exception trampoline.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use plugin_abi::kernel::{Functions, LINKED_ONLY};

use crate::out_dir::{out_dir, write};

/// Makes `libpaddle.so` in the calling build script's `OUT_DIR`, and returns that folder.
///
/// Plugins are linked to a library of that name, so one with it as its SONAME satisfies them.
pub fn build_kernel_api() -> Result<PathBuf, String> {
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return Err("the custom backend needs Linux".into());
    }
    let folder = out_dir()?;
    let names = Functions::NAMES.iter().copied().chain(LINKED_ONLY.split_whitespace());
    let forwards: String = names.map(|name| format!("FORWARD({name})\n")).collect();
    write(&folder.join("kernel_api_names.h"), &forwards)?;
    write(&folder.join("kernel_api.cc"), include_str!("kernel_api.cc"))?;
    compile(&folder)?;
    Ok(folder)
}

/// Compiles the sources in `folder`. The `cc` crate makes only static libraries, so it just finds the compiler.
fn compile(folder: &Path) -> Result<(), String> {
    let compiler =
        cc::Build::new().cpp(true).opt_level(2).debug(false).try_get_compiler().map_err(no_compiler)?;
    let flags = ["-shared", "-fPIC", "-Wl,-soname,libpaddle.so", "kernel_api.cc", "-o", "libpaddle.so"];
    let status = compiler.to_command().current_dir(folder).args(flags).status().map_err(no_compiler)?;
    if !status.success() {
        return Err(format!("the C++ compiler failed ({status})"));
    }
    Ok(())
}

fn no_compiler(why: impl Display) -> String {
    format!("the custom backend needs a C++ compiler: {why}")
}
