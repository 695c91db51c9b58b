//! Builds the native library that the plugin host embeds.

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "custom")]
    build_support::build_kernel_api()?;
    Ok(())
}
