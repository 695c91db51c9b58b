//! Runs bindgen on the headers of both Paddles, if `cargo xtask test` says where they are.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::var("OUT_DIR")?);
    println!("cargo::rustc-check-cfg=cfg(paddle2, paddle3)");
    for release in ["paddle2", "paddle3"] {
        let variable = format!("{}_INCLUDE", release.to_uppercase());
        println!("cargo::rerun-if-env-changed={variable}");
        if let Some(include) = std::env::var_os(variable) {
            let bindings = build_support::paddle_headers::bindings(include.as_ref())?;
            std::fs::write(folder.join(format!("{release}.rs")), bindings)?;
            println!("cargo::rustc-cfg={release}");
        }
    }
    Ok(())
}
