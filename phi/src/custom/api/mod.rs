//! The host's side of Paddle's kernel interface: the functions that a plugin calls.
//!
//! An index that is out of range, or an attribute that is read as another type, gives zero or null.
//!
//! # Safety
//! All the functions are unsafe, with the contract that the interface puts on a plugin:
//!
//! - Each object is one that the host gave it, is of the kind that the function takes, and is still alive.
//! - No other thread uses that object during the call.
//! - A status points to writable memory or is null, and an array has the length that is passed with it.

mod context;
mod report;
mod scalar;
mod table;
mod tensor;

pub(super) use table::lookup;
