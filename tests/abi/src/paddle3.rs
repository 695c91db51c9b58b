//! The interface as Paddle 3.3.1 declares it.

#[allow(clippy::duplicate_mod)]
#[path = "checks.rs"]
mod checks;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod theirs {
    include!(concat!(env!("OUT_DIR"), "/paddle3.rs"));
}

/// The text of [`theirs`].
const SOURCE: &str = include_str!(concat!(env!("OUT_DIR"), "/paddle3.rs"));
const RELEASE: plugin_abi::runtime::Release = plugin_abi::runtime::PADDLE_3;
