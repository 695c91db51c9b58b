//! Paddle's C interface for device plugins, as both a host and a plugin see it.
//!
//! It is written by hand, since Paddle 3's headers are not valid C and are not there to build against.
//! `tests/abi` checks it against the headers of Paddle 2.6.2 and 3.3.1. Enumerations are plain integers,
//! because the other side may pass any value.

// The fields, functions and constants have Paddle's names, and its headers document them.
#![allow(missing_docs, non_snake_case)]

pub mod kernel;
pub mod runtime;
pub mod xccl;

/// `C_Status`, the outcome of a call.
pub type Status = u32;

/// The values of [`Status`].
pub mod status {
    pub const SUCCESS: u32 = 0;
    pub const WARNING: u32 = 1;
    pub const FAILED: u32 = 2;
    pub const ERROR: u32 = 3;
    pub const INTERNAL_ERROR: u32 = 4;
}

/// `C_DataType`, the type of a tensor's elements.
pub type DataType = u32;

/// The values of [`DataType`]. They differ from both of Paddle's other numberings of element types.
pub mod data_type {
    pub const UNDEFINED: u32 = 0;
    pub const BOOL: u32 = 1;
    pub const UINT8: u32 = 2;
    pub const INT8: u32 = 6;
    pub const INT16: u32 = 7;
    pub const INT32: u32 = 8;
    pub const INT64: u32 = 9;
    pub const FLOAT16: u32 = 10;
    pub const FLOAT32: u32 = 11;
    pub const FLOAT64: u32 = 12;
    pub const BFLOAT16: u32 = 13;
    pub const COMPLEX64: u32 = 14;
    pub const COMPLEX128: u32 = 15;
}

/// `C_DataLayout`, the order of an image's axes.
pub type DataLayout = u32;

/// The values of [`DataLayout`].
pub mod data_layout {
    pub const ANY: u32 = 0;
    pub const NHWC: u32 = 1;
    pub const NCHW: u32 = 2;
}
