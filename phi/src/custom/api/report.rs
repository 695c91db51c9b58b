//! Tells a plugin how its request went.

use plugin_abi::{Status, status};

use crate::Result;
use crate::custom::invocation::note_failure;

/// Writes the status of a request. A failure is also noted, and becomes the error of the kernel that is running.
///
/// # Safety
/// `target` must be null or writable.
pub(super) unsafe fn report(target: *mut Status, outcome: Result<()>) {
    let code = if outcome.is_ok() { status::SUCCESS } else { status::FAILED };
    if let Err(error) = outcome {
        note_failure(error);
    }
    if !target.is_null() {
        // SAFETY: it is not null, so the caller promises that it is writable.
        unsafe { target.write(code) };
    }
}
