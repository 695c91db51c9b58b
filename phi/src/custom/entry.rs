//! Calls an entry of a plugin's tables through the guard, with the types that the interface declares for it.

use std::ffi::c_void;

use plugin_abi::runtime::Callback;
use plugin_abi::{Status, status};

use super::shim::Shim;
use crate::Result;

/// Calls `entry(arguments)` from the `interface` of something that also has a `shim`, and gives its [`Reply`].
///
/// It is short for [`call_entry`], and so needs an `unsafe` block.
macro_rules! call {
    ($owner:expr, $entry:ident($($argument:expr),*)) => {
        $crate::custom::entry::call_entry(
            $owner.shim,
            stringify!($entry),
            $owner.interface.$entry,
            ($($argument,)*),
        )
    };
}

pub(super) use call;

/// Calls an entry, unless it is null. Only an exception is an error here, and the reply tells the rest.
///
/// # Safety
/// The arguments must meet what Paddle's `device_ext.h` asks for this entry.
pub(super) unsafe fn call_entry<E: Entry>(
    shim: &Shim,
    name: &'static str,
    entry: Option<E>,
    arguments: E::Arguments,
) -> Result<Reply> {
    let Some(entry) = entry else { return Ok(Reply { name, status: None }) };
    // SAFETY: the words have the entry's own types, and the caller promises their values.
    let status = unsafe { shim.call(name, entry.address(), E::words(arguments).as_ref()) }?;
    Ok(Reply { name, status: Some(status) })
}

/// What came of calling an entry.
#[must_use]
#[derive(Clone, Copy)]
pub(super) struct Reply {
    name: &'static str,
    /// What the entry returned, or nothing if the plugin lacks it.
    pub status: Option<Status>,
}

impl Reply {
    /// An error if the entry failed. As in Paddle, an entry that is absent has succeeded in doing nothing.
    pub fn check(self) -> Result<()> {
        match self.status.map(PluginStatus) {
            Some(status) if !crate::Status::is_success(status) => {
                crate::Status::check(status, &format!("the plugin's {}", self.name))
            }
            _ => Ok(()),
        }
    }

    /// Like [`Self::check`], and tells whether the plugin has the entry.
    pub fn was_done(self) -> Result<bool> {
        self.check()?;
        Ok(self.status.is_some())
    }
}

#[derive(Clone, Copy)]
struct PluginStatus(Status);

impl crate::Status for PluginStatus {
    fn code(self) -> i64 {
        self.0.into()
    }

    fn meaning(self) -> String {
        let meaning = match self.0 {
            status::FAILED => "C_FAILED: the device could not do it",
            status::ERROR => "C_ERROR: the call was wrong",
            status::INTERNAL_ERROR => "C_INTERNAL_ERROR: a fault in the plugin",
            _ => "not a C_Status",
        };
        meaning.into()
    }

    fn is_success(self) -> bool {
        matches!(self.0, status::SUCCESS | status::WARNING)
    }
}

/// An integer or a pointer, which the guard passes as one machine word.
pub(super) trait Word {
    fn word(self) -> usize;
}

impl Word for usize {
    fn word(self) -> usize {
        self
    }
}

impl Word for u32 {
    fn word(self) -> usize {
        self as usize
    }
}

impl<T> Word for *const T {
    fn word(self) -> usize {
        self.expose_provenance()
    }
}

impl<T> Word for *mut T {
    fn word(self) -> usize {
        self.expose_provenance()
    }
}

impl Word for Callback {
    fn word(self) -> usize {
        self as usize
    }
}

/// The type of an entry: a function that takes words and returns a status.
pub(super) trait Entry: Copy {
    /// Its arguments, as a tuple.
    type Arguments;

    fn address(self) -> *const c_void;
    fn words(arguments: Self::Arguments) -> impl AsRef<[usize]>;
}

/// Implements [`Entry`] for functions of these arguments.
macro_rules! impl_entry {
    ($($argument:ident: $type:ident),*) => {
        impl<$($type: Word),*> Entry for unsafe extern "C" fn($($type),*) -> Status {
            type Arguments = ($($type,)*);

            fn address(self) -> *const c_void {
                self as *const c_void
            }

            fn words(($($argument,)*): Self::Arguments) -> impl AsRef<[usize]> {
                [$($argument.word()),*]
            }
        }
    };
}

impl_entry!();
impl_entry!(a: A);
impl_entry!(a: A, b: B);
impl_entry!(a: A, b: B, c: C);
impl_entry!(a: A, b: B, c: C, d: D);
impl_entry!(a: A, b: B, c: C, d: D, e: E);
impl_entry!(a: A, b: B, c: C, d: D, e: E, f: F);
impl_entry!(a: A, b: B, c: C, d: D, e: E, f: F, g: G);
impl_entry!(a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H);
