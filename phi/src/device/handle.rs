//! A driver's opaque name for one of its objects.

use std::ffi::c_void;

/// A driver's stream or event. It may be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub *mut c_void);

// SAFETY: a handle is only passed back to its driver, which any thread may call.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}
