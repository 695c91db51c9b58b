//! Calls a function of one of the libraries, with the types that cudarc declares for it.
//!
//! The macros contain no `unsafe` block. Each use needs its own, which says why the arguments are valid.

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::status::{RawStatus, StatusEnum};
use crate::Result;

/// Calls `library::function(arguments)` and gives its status. Only a missing library or symbol is an error.
macro_rules! call_for_status {
    (@inferred $argument:expr) => {
        _
    };
    ($library:ident::$function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::cuda::sys::call::Declaration;
        static ADDRESS: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
            std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        let declaration: unsafe fn($($crate::cuda::sys::call::call_for_status!(@inferred $argument)),*) -> _ =
            cudarc::$library::sys::$function;
        match Declaration::resolve(declaration, stringify!($function), &ADDRESS) {
            Ok(function) => Ok(function($($argument),*)),
            Err(error) => Err(error),
        }
    }};
}

/// Calls `library::function(arguments)`. A status of failure is an error that names the function.
macro_rules! call {
    ($library:ident::$function:ident $arguments:tt) => {
        match $crate::cuda::sys::call::call_for_status!($library::$function $arguments) {
            Ok(status) => $crate::Status::check(status, stringify!($function)),
            Err(error) => Err(error),
        }
    };
}

pub(super) use {call, call_for_status};

/// The type of one of cudarc's functions, which is never called but tells the signature of the library's.
pub(super) trait Declaration {
    /// The type of the function in the library.
    type Foreign;

    /// Looks the function up, unless `cache` has its address already.
    ///
    /// # Safety
    /// `name` must be the name of the declared function, and `cache` must serve no other.
    unsafe fn resolve(self, name: &str, cache: &AtomicPtr<c_void>) -> Result<Self::Foreign>;
}

/// Implements [`Declaration`] for functions of every number of arguments below that of the names given.
macro_rules! declarations {
    () => {};
    ($first:ident $($argument:ident)*) => {
        declarations!($($argument)*);

        impl<$($argument,)* R: StatusEnum> Declaration for unsafe fn($($argument),*) -> R {
            type Foreign = unsafe extern "C" fn($($argument),*) -> RawStatus<R>;

            unsafe fn resolve(self, name: &str, cache: &AtomicPtr<c_void>) -> Result<Self::Foreign> {
                let mut address = cache.load(Acquire);
                if address.is_null() {
                    address = R::LIBRARY.address_of(name)?;
                    cache.store(address, Release);
                }
                // SAFETY: the caller promises that this symbol is the one that cudarc declares with these types.
                Ok(unsafe { std::mem::transmute::<*mut c_void, Self::Foreign>(address) })
            }
        }
    };
}

declarations!(Z A B C D E F G H I J K L M N O P);
