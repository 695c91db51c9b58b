//! What the XPU backend takes from the SDK at build time: every type, value and symbol name.

use std::path::{Path, PathBuf};

use crate::XpuSdk;

const SHIM: [(&str, &str); 3] = [
    ("CMakeLists.txt", include_str!("xpu_shim/CMakeLists.txt")),
    ("shim.cc", include_str!("xpu_shim/shim.cc")),
    ("sdk.hpp", include_str!("xpu_shim/sdk.hpp")),
];

/// Each module of bindings, and the items in it.
const MODULES: [(&str, &str); 3] = [
    (
        "xre",
        "xpu_(device_count|set_device|current_device|device_get_attr|get_runtime_version|malloc|free|memcpy|\
             memcpy_peer|wait|stream_(create|destroy|wait_event)|event_(create|destroy|record|wait))|XPUError_t|XPUERR_.*",
    ),
    (
        "bkcl",
        "bkcl_(get_unique_id|init_rank|destroy_context|all_reduce|reduce|reduce_scatter|all_gather|broadcast|\
              send|recv|group_start|group_end)",
    ),
    ("cudart", "cudaIpc(Get|Open|Close)MemHandle|cudaIpcMemLazyEnablePeerAccess|cudaGetErrorString"),
];

/// For a build script: writes the bindings to `OUT_DIR`, and builds and links the shim.
pub fn build_xpu() -> Result<(), String> {
    println!("cargo::rerun-if-env-changed={}", XpuSdk::VARIABLE);
    let sdk = XpuSdk::find()?;
    crate::Tool::CMAKE.find().and(crate::find_libclang())?;
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("this is not a build script")?);
    let source = out.join("xpu_shim");
    let write = |path: PathBuf, text: &str| {
        std::fs::write(&path, text).map_err(|why| format!("{}: {why}", path.display()))
    };
    std::fs::create_dir_all(&source).map_err(|why| why.to_string())?;
    SHIM.into_iter().try_for_each(|(file, text)| write(source.join(file), text))?;
    for (module, items) in MODULES {
        write(out.join(format!("{module}.rs")), &bindings(&sdk, &source.join("sdk.hpp"), items)?)?;
    }
    let includes: Vec<_> = sdk.includes.iter().map(|folder| folder.display().to_string()).collect();
    includes.iter().for_each(|folder| println!("cargo::rerun-if-changed={folder}"));
    let built =
        cmake::Config::new(source).define("XPU_INCLUDE", includes.join(";")).profile("Release").build();
    println!("cargo::rustc-link-search=native={}", built.join("lib").display());
    println!("cargo::rustc-link-lib=static=oarlock_xpu_shim");
    Ok(())
}

/// The headers are read as C++, so that a function with that linkage is looked up by its mangled name.
fn bindings(sdk: &XpuSdk, header: &Path, items: &str) -> Result<String, String> {
    let has_cuda_runtime = u8::from(sdk.header("cuda_runtime_api.h").is_some());
    let builder = bindgen::builder()
        .header(header.to_string_lossy())
        .clang_args(["-x", "c++", "-std=c++17", &format!("-DOARLOCK_HAS_CUDA_RUNTIME={has_cuda_runtime}")])
        .clang_args(sdk.includes.iter().map(|folder| format!("-I{}", folder.display())))
        .allowlist_item(items)
        .dynamic_library_name("Functions")
        .prepend_enum_name(false)
        .derive_default(true)
        .formatter(bindgen::Formatter::None)
        .generate_comments(false)
        .layout_tests(false);
    builder
        .generate()
        .map(|bindings| bindings.to_string())
        .map_err(|why| format!("the XPU SDK's headers: {why}"))
}
