//! Links to a `libpaddle.so`, as every plugin with kernels does. At run time the host's takes its place.

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-search=native={}", build_support::build_kernel_api()?.display());
    println!("cargo::rustc-link-lib=dylib=paddle");
    Ok(())
}
