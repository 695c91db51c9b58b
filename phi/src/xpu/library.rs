//! The SDK's three libraries, and their statuses.

use std::ffi::{c_char, c_int};
use std::path::{Path, PathBuf};

use crate::foreign::{foreign_text, loader_detail};
use crate::{ErrorKind, Result, Status};

macro_rules! bindings {
    ($($module:ident $file:literal),*) => {$(
        #[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
        pub(super) mod $module {
            include!(concat!(env!("OUT_DIR"), $file));
        }
    )*};
}

bindings!(xre "/xre.rs", bkcl "/bkcl.rs", cudart "/cudart.rs");

/// Calls a function of a library, whose status `$wrap` makes a [`Status`]. The caller sees to it that the
/// arguments are valid.
macro_rules! call {
    ($library:expr, $wrap:expr, $function:ident($($argument:expr),*)) => {
        match &$library.$function {
            // SAFETY: see above.
            Ok(function) => enforce_success!(stringify!($function), $wrap(unsafe { function($($argument),*) })),
            Err(_) => Err(error!(Unavailable, "the XPU library lacks {}: it is not of this build's SDK", stringify!($function))),
        }
    };
}

/// Opens one of the SDK's libraries, from `XPU_SDK_ROOT` if it is there, and else through the system's loader.
pub(super) fn open(file: &str) -> Result<libloading::Library> {
    let root = std::env::var_os("XPU_SDK_ROOT").filter(|root| !root.is_empty()).map(PathBuf::from);
    let mut paths = root
        .iter()
        .flat_map(|root| ["so", "lib", "xre/so", "xccl/so"].map(|folder| root.join(folder).join(file)));
    open_path(&paths.find(|path| path.exists()).unwrap_or(file.into()))
}

pub(super) fn open_path(path: &Path) -> Result<libloading::Library> {
    // SAFETY: a vendor's library is trusted to initialise itself.
    unsafe { libloading::Library::new(path) }
        .map_err(|why| error!(Unavailable, "{}; set XPU_SDK_ROOT or LD_LIBRARY_PATH", loader_detail(&why)))
}

unsafe extern "C" {
    fn oarlock_xpu_strerror(status: c_int) -> *const c_char;
}

/// The `int` that XRE's functions return.
#[derive(Clone, Copy)]
pub(super) struct XreStatus(pub c_int);

impl Status for XreStatus {
    fn code(self) -> i64 {
        self.0.into()
    }

    fn meaning(self) -> String {
        // SAFETY: it takes any code, and returns a static string.
        unsafe { foreign_text(oarlock_xpu_strerror(self.0)) }
    }

    fn kind(self) -> ErrorKind {
        if self.0.unsigned_abs() == xre::XPUERR_NOMEM {
            ErrorKind::ResourceExhausted
        } else {
            ErrorKind::External
        }
    }
}
