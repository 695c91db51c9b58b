//! Bindings to the plugin interface as a Paddle wheel's headers have it, for checking ours against.

use std::path::Path;

/// Rust source for the C interface under `include`. It needs libclang.
pub fn bindings(include: &Path) -> Result<String, String> {
    let parts = "data_type tensor device_context int_array scalar place kernel_context kernel_factory \
        meta_tensor infer_meta_context kernel_registry";
    let header: String =
        parts.split(' ').map(|part| format!("#include \"paddle/phi/capi/include/c_{part}.h\"\n")).collect();
    let builder = bindgen::builder()
        .header_contents("plugin.hpp", &format!("#include <cstdint>\n#include <cstddef>\n{header}"))
        .clang_args(["-x", "c++", "-std=c++17", "-I", &include.to_string_lossy()])
        .allowlist_item("PD_.*|C_.*|CustomRuntime.*")
        .opaque_type("std::.*")
        .prepend_enum_name(false)
        .formatter(bindgen::Formatter::None)
        .generate_comments(false)
        .layout_tests(false);
    builder.generate().map(|bindings| bindings.to_string()).map_err(|why| why.to_string())
}
