//! The assign phase: it labels each node with a precision and a side, and prepares no kernel.

mod device;
mod precision;
mod quantized;
mod quantizers;
mod widen;

pub(crate) use device::{assign_devices, check_fallbacks};
pub(crate) use precision::assign_precisions;
