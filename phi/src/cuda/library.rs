//! Finding NVIDIA's libraries, and calling them.
//!
//! cudarc gives each call its types, but its loader is not used: that panics on a missing library or symbol,
//! cannot find `libnccl.so.2`, and turns a newer library's status into an enum that has no such variant.

use std::ffi::c_char;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cudarc::cublaslt::sys::cublasStatus_t;
use cudarc::cudnn::sys::cudnnStatus_t;
use cudarc::driver::sys::CUresult;
use cudarc::nccl::sys::ncclResult_t;
use cudarc::nvrtc::sys::nvrtcResult;

use super::loaded::Loaded;
use crate::foreign::{self, foreign_text};
use crate::{ErrorKind, Result, Status};

const PATH_VARIABLE: &str = "OARLOCK_CUDA_PATH";
const WITHOUT_VARIABLE: &str = "OARLOCK_CUDA_WITHOUT";

macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}

/// Calls a function that returns a status. The caller sees to it that the arguments meet NVIDIA's documentation.
macro_rules! try_call {
    ($library:ident::$function:ident($($argument:expr),* $(,)?)) => {{
        static ADDRESS: std::sync::OnceLock<$crate::Result<usize>> = std::sync::OnceLock::new();
        let declared: unsafe fn($(inferred!($argument)),*) -> _ = cudarc::$library::sys::$function;
        match $crate::cuda::library::Declared::resolve(declared, stringify!($function), &ADDRESS) {
            // SAFETY: see above.
            Ok(function) => Ok(unsafe { function($($argument),*) }),
            Err(error) => Err(error),
        }
    }};
}

/// Like `try_call`, and a status of failure is an error.
macro_rules! call {
    ($library:ident::$function:ident $arguments:tt) => {
        try_call!($library::$function $arguments).and_then(|status| enforce_success!(stringify!($function), status))
    };
}

/// The handle or number that a function writes through its first argument.
macro_rules! fetch {
    ($library:ident::$function:ident($($argument:expr),* $(,)?)) => {{
        let mut result = Default::default();
        call!($library::$function(&raw mut result $(, $argument)*)).map(|()| result)
    }};
}

pub(super) struct Library {
    name: &'static str,
    /// The names of its file, in order of preference.
    files: &'static [&'static str],
    remedy: &'static str,
    loaded: OnceLock<Result<Loaded>>,
}

const FROM_WHEELS: &str = "install oarlock[cuda], or name its folder in OARLOCK_CUDA_PATH";

pub(super) static DRIVER: Library = Library::new("cuda", &["libcuda.so.1"], "no NVIDIA driver is installed");
pub(super) static NVRTC: Library = Library::new("nvrtc", &["libnvrtc.so.12", "libnvrtc.so.13"], FROM_WHEELS);
pub(super) static CUBLASLT: Library =
    Library::new("cublaslt", &["libcublasLt.so.12", "libcublasLt.so.13"], FROM_WHEELS);
pub(super) static CUDNN: Library = Library::new("cudnn", &["libcudnn.so.9"], FROM_WHEELS);
pub(super) static NCCL: Library = Library::new("nccl", &["libnccl.so.2"], FROM_WHEELS);

impl Library {
    const fn new(name: &'static str, files: &'static [&'static str], remedy: &'static str) -> Self {
        Self { name, files, remedy, loaded: OnceLock::new() }
    }

    pub fn load(&self) -> Result<&Loaded> {
        self.loaded.get_or_init(|| self.search()).as_ref().map_err(Clone::clone)
    }

    fn search(&self) -> Result<Loaded> {
        let without = std::env::var(WITHOUT_VARIABLE).unwrap_or_default();
        let is_refused = without.split(',').any(|name| name.trim().eq_ignore_ascii_case(self.name));
        enforce!(!is_refused, Unavailable, "{WITHOUT_VARIABLE} lists {}", self.name);
        let paths =
            folders().into_iter().flat_map(|folder| self.files.iter().map(move |file| folder.join(file)));
        Loaded::first_of(paths)?
            .ok_or_else(|| error!(Unavailable, "{} was not found: {}", self.files[0], self.remedy))
    }

    /// The text that a function of the library gives for a code.
    fn text(&self, function: &str, code: u32) -> String {
        // SAFETY: each library's function for this takes a code, and returns a static string.
        unsafe {
            let function = self
                .load()
                .and_then(|library| library.get::<unsafe extern "C" fn(u32) -> *const c_char>(function));
            foreign_text(function.map_or(std::ptr::null(), |function| function(code)))
        }
    }
}

/// Where libraries are looked for, in order. The empty path stands for the system's loader.
fn folders() -> Vec<PathBuf> {
    let children = |folder: &Path| {
        let mut paths: Vec<_> =
            folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        paths.sort();
        paths
    };
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let named = variable(PATH_VARIABLE).map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
    // As a Python module this code is in `site-packages/oarlock`. The command looks in the active environment.
    let beside =
        foreign::file_of(folders as _).and_then(|module| Some(module.parent()?.parent()?.to_owned()));
    let active = variable("VIRTUAL_ENV").into_iter().flat_map(|root| children(&Path::new(&root).join("lib")));
    let sites = beside.into_iter().chain(active.map(|python| python.join("site-packages")));
    let wheels = sites.flat_map(|site| children(&site.join("nvidia"))).map(|package| package.join("lib"));
    let toolkit = Path::new(&variable("CUDA_HOME").unwrap_or("/usr/local/cuda".into())).join("lib64");
    named.into_iter().flatten().chain(wheels).chain([PathBuf::new(), toolkit]).collect()
}

/// A status of one of the libraries, which may be newer than its enum `T`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Code<T>(pub u32, PhantomData<T>);

/// The status type of a library.
pub(super) trait Returned: Copy {
    const LIBRARY: &Library;
    const OUT_OF_MEMORY: Option<u32> = None;

    fn meaning(code: u32) -> String;
}

impl<T: Returned> Status for Code<T> {
    fn code(self) -> i64 {
        self.0.into()
    }

    fn meaning(self) -> String {
        T::meaning(self.0)
    }

    fn kind(self) -> ErrorKind {
        if Some(self.0) == T::OUT_OF_MEMORY { ErrorKind::ResourceExhausted } else { ErrorKind::External }
    }
}

impl Returned for CUresult {
    const LIBRARY: &Library = &DRIVER;
    const OUT_OF_MEMORY: Option<u32> = Some(Self::CUDA_ERROR_OUT_OF_MEMORY as u32);

    fn meaning(code: u32) -> String {
        let text = |function| {
            let mut text = std::ptr::null();
            // SAFETY: both functions have this type, and write a static string or null.
            unsafe {
                let function = DRIVER
                    .load()
                    .and_then(|driver| driver.get::<unsafe extern "C" fn(u32, *mut *const c_char)>(function));
                function.into_iter().for_each(|function| function(code, &mut text));
                foreign_text(text)
            }
        };
        format!("{}: {}", text("cuGetErrorName"), text("cuGetErrorString"))
    }
}

macro_rules! returned {
    ($($status:ty: $library:ident, $describe:literal, $out_of_memory:expr;)*) => {$(
        impl Returned for $status {
            const LIBRARY: &Library = &$library;
            const OUT_OF_MEMORY: Option<u32> = $out_of_memory;

            fn meaning(code: u32) -> String {
                $library.text($describe, code)
            }
        }
    )*};
}

returned! {
    nvrtcResult: NVRTC, "nvrtcGetErrorString", Some(Self::NVRTC_ERROR_OUT_OF_MEMORY as u32);
    cublasStatus_t: CUBLASLT, "cublasLtGetStatusString", Some(Self::CUBLAS_STATUS_ALLOC_FAILED as u32);
    cudnnStatus_t: CUDNN, "cudnnGetErrorString", None;
    ncclResult_t: NCCL, "ncclGetErrorString", None;
}

/// The type of one of cudarc's functions.
pub(super) trait Declared {
    /// The same in the library.
    type Foreign;

    fn resolve(self, name: &str, address: &OnceLock<Result<usize>>) -> Result<Self::Foreign>;
}

macro_rules! declared {
    () => {};
    ($first:ident $($rest:ident)*) => {
        declared!($($rest)*);

        impl<$($rest,)* R: Returned> Declared for unsafe fn($($rest),*) -> R {
            type Foreign = unsafe extern "C" fn($($rest),*) -> Code<R>;

            fn resolve(self, name: &str, address: &OnceLock<Result<usize>>) -> Result<Self::Foreign> {
                // SAFETY: the symbol is the function that cudarc declares with these types.
                unsafe {
                    let address = address.get_or_init(|| R::LIBRARY.load()?.get::<usize>(name)).clone()?;
                    Ok(std::mem::transmute::<usize, Self::Foreign>(address))
                }
            }
        }
    };
}

declared!(Z A B C D E F G H I J K L M N O P);

/// Something that a library has made, and destroys when this is dropped.
pub(super) struct Owned<T> {
    pub raw: *mut T,
    destroy: fn(*mut T) -> Result<()>,
}

// SAFETY: the libraries let any thread use their objects, and these are not changed once they are shared.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    pub fn new(raw: *mut T, destroy: fn(*mut T) -> Result<()>) -> Self {
        Self { raw, destroy }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let _ = (self.destroy)(self.raw);
    }
}

/// The object that the first function makes and the second destroys.
macro_rules! owned {
    ($library:ident::$create:ident $arguments:tt, $destroy:ident) => {
        fetch!($library::$create $arguments).map(|raw| $crate::cuda::library::Owned::new(raw, |raw| call!($library::$destroy(raw))))
    };
}
