//! Vendors' shared libraries, loaded at run time.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The loader's own words, which its error type keeps in its source.
pub(crate) fn loader_detail(why: &libloading::Error) -> String {
    std::error::Error::source(why).map_or_else(|| why.to_string(), ToString::to_string)
}

/// The library or program that holds an address.
pub(crate) fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are valid for the struct, and on success its name is a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

/// A description that a library owns.
///
/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn foreign_text(text: *const c_char) -> String {
    if text.is_null() {
        return "not described".into();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
