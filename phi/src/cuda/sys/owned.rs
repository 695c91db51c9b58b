//! Ownership of an object that one of the libraries has made.

use std::ptr::null_mut;

use crate::Result;

/// Destroys a library's object when it is dropped.
pub(super) struct Owned<T> {
    raw: *mut T,
    destroy: unsafe fn(*mut T) -> Result<()>,
    /// The process that made it. A forked child must not enter the library, whose locks may be held for good.
    process: u32,
}

// SAFETY: none of the libraries ties an object to the thread that made it.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: a shared reference only gives out the pointer. Each wrapper that uses it sees to exclusive access.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Calls `create` with a place to write the new object to.
    ///
    /// # Safety
    /// If `create` succeeds, it must have written an object that `destroy` may be called on once.
    pub unsafe fn create(
        create: impl FnOnce(&mut *mut T) -> Result<()>,
        destroy: unsafe fn(*mut T) -> Result<()>,
    ) -> Result<Self> {
        let mut raw = null_mut();
        create(&mut raw)?;
        Ok(Self { raw, destroy, process: std::process::id() })
    }

    pub fn raw(&self) -> *mut T {
        self.raw
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: the caller of `create` promised that this is allowed once. Nobody could hear of a failure.
            let _ = unsafe { (self.destroy)(self.raw) };
        }
    }
}
