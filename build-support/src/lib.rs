//! What build scripts and `xtask` need to know about backends and system tools.
//!
//! This crate is an implementation detail and has no stable interface.

mod backend;
mod kernel_api;
mod out_dir;
#[cfg(feature = "bindgen")]
pub mod paddle_headers;
mod tool;
#[cfg(feature = "xpu")]
mod xpu_bindings;
mod xpu_sdk;

pub use backend::Backend;
pub use kernel_api::build_kernel_api;
pub use tool::Tool;
#[cfg(feature = "libclang")]
pub use tool::find_libclang;
#[cfg(feature = "xpu")]
pub use xpu_bindings::build_xpu;
pub use xpu_sdk::XpuSdk;
