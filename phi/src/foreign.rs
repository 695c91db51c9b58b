//! Vendors' shared libraries, loaded at run time.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Result;

/// It is never unloaded, since its threads may outlive any user.
pub(crate) struct Library {
    library: &'static libloading::Library,
    path: PathBuf,
}

/// The loader's own words, which its error type keeps in its source.
pub(crate) fn loader_detail(why: &libloading::Error) -> String {
    std::error::Error::source(why).map_or_else(|| why.to_string(), ToString::to_string)
}

impl Library {
    /// The first of the paths that exists. A bare name is left to the system's loader.
    pub fn first_of(paths: impl IntoIterator<Item = PathBuf>) -> Result<Option<Self>> {
        let is_bare = |path: &Path| path.parent() == Some(Path::new(""));
        for path in paths.into_iter().filter(|path| is_bare(path) || path.exists()) {
            // SAFETY: a vendor's library is trusted to initialise itself.
            match unsafe { libloading::Library::new(&path) } {
                Ok(library) => return Ok(Some(Self { library: Box::leak(Box::new(library)), path })),
                Err(_) if is_bare(&path) => {}
                Err(why) => {
                    bail!(Unavailable, "{} cannot be loaded: {}", path.display(), loader_detail(&why))
                }
            }
        }
        Ok(None)
    }

    /// # Safety
    /// The symbol must have type `T`, which is the size of a pointer.
    pub unsafe fn get<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller vouches for the type.
        let symbol = unsafe { self.library.get::<T>(name) };
        symbol
            .map(|symbol| *symbol)
            .map_err(|_| error!(Unavailable, "{} is too old: it lacks {name}", self.path.display()))
    }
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
    // SAFETY: the caller vouches for it.
    if text.is_null() {
        "not described".into()
    } else {
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
    }
}
