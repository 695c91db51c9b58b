//! Builds the native parts of the plugin host and of the XPU backend.

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "custom")]
    build_support::build_kernel_api()?;
    #[cfg(feature = "xpu")]
    build_support::build_xpu()?;
    Ok(())
}
