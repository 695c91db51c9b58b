//! The embedded library that stands in for `libpaddle.so`, and the guard around calls into a plugin.

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use plugin_abi::Status;

use crate::Result;

const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libpaddle.so"));

type Guard = unsafe extern "C" fn(*const c_void, *const usize, *mut Status, *mut c_char, usize) -> bool;
type Lookup = unsafe extern "C" fn(*const c_char) -> *const c_void;

pub(super) struct Shim {
    guard: Guard,
    _library: Library,
    /// Kept open, since the loader would take another file with the same descriptor for this one.
    _file: File,
}

/// The loader's own words, which its error type keeps in its source.
pub(super) fn loader_error(why: libloading::Error) -> crate::Error {
    let detail = std::error::Error::source(&why).map_or_else(|| why.to_string(), ToString::to_string);
    error!(Unavailable, "it cannot be loaded: {detail}")
}

impl Shim {
    pub fn get() -> Result<&'static Self> {
        static SHIM: OnceLock<Result<Shim>> = OnceLock::new();
        SHIM.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no code runs.
        let has_paddle = unsafe { Library::open(Some("libpaddle.so"), RTLD_NOW | libc::RTLD_NOLOAD) }.is_ok();
        enforce!(
            !has_paddle,
            Unavailable,
            "this process has imported Paddle, which plugins would attach to instead"
        );
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"oarlock-kernel-api".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(std::io::Error::last_os_error().into());
        }
        // SAFETY: the descriptor is new, and nothing else has it.
        let mut file = unsafe { File::from_raw_fd(descriptor) };
        file.write_all(IMAGE)?;
        // SAFETY: the library is ours, and has these two symbols with these types.
        unsafe {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            let library = Library::open(Some(&*path), RTLD_NOW | RTLD_LOCAL).map_err(loader_error)?;
            library.get::<*mut Lookup>("oarlock_lookup").map_err(loader_error)?.write(super::api::lookup);
            Ok(Self {
                guard: *library.get("oarlock_guard").map_err(loader_error)?,
                _library: library,
                _file: file,
            })
        }
    }

    /// Calls a plugin's function. An exception becomes an error that calls the function `what`.
    ///
    /// # Safety
    /// `entry` must take exactly these integers or pointers, and they must meet its contract.
    pub unsafe fn call(&self, what: &str, entry: *const c_void, arguments: &[usize]) -> Result<Status> {
        let (mut padded, mut status, mut message) = ([0; 8], 0, [0_u8; 512]);
        padded[..arguments.len()].copy_from_slice(arguments);
        // SAFETY: the caller vouches for the entry, and the guard writes within `message`.
        if unsafe {
            (self.guard)(entry, padded.as_ptr(), &mut status, message.as_mut_ptr().cast(), message.len())
        } {
            return Ok(status);
        }
        let message = CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy();
        bail!(
            External,
            "the plugin's {what} threw: {}",
            message.split_whitespace().collect::<Vec<_>>().join(" ")
        )
    }
}
