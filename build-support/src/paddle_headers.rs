//! Bindings to the plugin interface as a Paddle wheel's headers have it, for checking ours against.

use std::path::Path;

/// The headers of the C interface, as the `NAME` of `c_NAME.h`.
const HEADERS: [&str; 11] = [
    "data_type",
    "tensor",
    "device_context",
    "int_array",
    "scalar",
    "place",
    "kernel_context",
    "kernel_factory",
    "meta_tensor",
    "infer_meta_context",
    "kernel_registry",
];

/// Generates Rust source for the C interface under `include`. It needs libclang.
pub fn bindings(include: &Path) -> Result<String, String> {
    let includes = HEADERS.map(|name| format!("#include \"paddle/phi/capi/include/c_{name}.h\"\n")).concat();
    let builder = bindgen::builder()
        .header_contents("plugin.hpp", &format!("#include <cstdint>\n#include <cstddef>\n{includes}"))
        .clang_args(["-x", "c++", "-std=c++17", "-I", &include.to_string_lossy()])
        .allowlist_item("PD_.*|C_.*|CustomRuntime.*")
        .opaque_type("std::.*")
        .prepend_enum_name(false)
        .formatter(bindgen::Formatter::None)
        .generate_comments(false)
        .layout_tests(false);
    let bindings = builder.generate().map_err(|why| why.to_string())?;
    Ok(bindings.to_string())
}
