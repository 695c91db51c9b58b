//! Helpers for vendors' shared libraries, which are loaded at run time.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;

/// The system loader's own message, which `libloading` keeps in the error's source.
pub(crate) fn loader_detail(why: &libloading::Error) -> String {
    match std::error::Error::source(why) {
        Some(source) => source.to_string(),
        None => why.to_string(),
    }
}

/// The file of the library or program that is mapped at an address.
pub(crate) fn file_of(address: *const c_void) -> Option<PathBuf> {
    let mut info = libc::Dl_info {
        dli_fname: std::ptr::null(),
        dli_fbase: null_mut(),
        dli_sname: std::ptr::null(),
        dli_saddr: null_mut(),
    };
    // SAFETY: `dladdr` only compares the address, and writes one `Dl_info`.
    let is_found = unsafe { libc::dladdr(address, &mut info) } != 0;
    if !is_found || info.dli_fname.is_null() {
        return None;
    }
    // SAFETY: after a success, a name that is not null is a C string of the loader's.
    let name = unsafe { CStr::from_ptr(info.dli_fname) };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// Copies a description that a library owns.
///
/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn foreign_text(text: *const c_char) -> String {
    if text.is_null() {
        return "not described".into();
    }
    // SAFETY: it is not null, so the caller promises a C string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
