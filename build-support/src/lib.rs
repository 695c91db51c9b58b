//! What build scripts and `xtask` need to know about backends and system tools.
//!
//! This crate is an implementation detail and has no stable interface.

mod backend;
mod tool;

pub use backend::Backend;
pub use tool::Tool;
