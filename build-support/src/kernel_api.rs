//! The library that exports Paddle's kernel interface and holds the exception trampoline.

use std::path::PathBuf;

use plugin_abi::kernel::{Functions, LINKED_ONLY};

/// For a build script: makes `libpaddle.so` in `OUT_DIR`, and returns that folder.
///
/// Plugins are linked to a library of that name, so one with it as its SONAME satisfies them.
pub fn build_kernel_api() -> Result<PathBuf, String> {
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return Err("the custom backend needs Linux".into());
    }
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("this is not a build script")?);
    let names = Functions::NAMES.iter().copied().chain(LINKED_ONLY.split_whitespace());
    let forwards: String = names.map(|name| format!("FORWARD({name})\n")).collect();
    for (file, text) in [("kernel_api.cc", include_str!("kernel_api.cc")), ("kernel_api_names.h", &forwards)]
    {
        std::fs::write(folder.join(file), text).map_err(|why| format!("cannot write {file}: {why}"))?;
    }
    let missing = |why: &dyn std::fmt::Display| format!("the custom backend needs a C++ compiler: {why}");
    let compiler = cc::Build::new()
        .cpp(true)
        .opt_level(2)
        .debug(false)
        .try_get_compiler()
        .map_err(|why| missing(&why))?;
    let flags = ["-shared", "-fPIC", "-Wl,-soname,libpaddle.so", "kernel_api.cc", "-o", "libpaddle.so"];
    let status =
        compiler.to_command().current_dir(&folder).args(flags).status().map_err(|why| missing(&why))?;
    if status.success() { Ok(folder) } else { Err(format!("the C++ compiler failed ({status})")) }
}
