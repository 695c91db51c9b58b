//! Stopping a load, a call or a wait when its caller asks, as on Ctrl-C.

use std::cell::Cell;

use crate::error::Result;

type ShouldStop = *const dyn Fn() -> bool;

thread_local! {
    /// The question that the innermost [`interruptible`] on this thread has left.
    static SHOULD_STOP: Cell<Option<ShouldStop>> = const { Cell::new(None) };
}

/// Puts the outer question back when it is dropped, even by a panic.
struct Restore(Option<ShouldStop>);

impl Drop for Restore {
    fn drop(&mut self) {
        SHOULD_STOP.set(self.0);
    }
}

/// Runs `work`, whose loads, calls and waits fail with [`Interrupted`](crate::ErrorKind::Interrupted) once
/// `should_stop` says so. That is asked often, so it must be quick.
pub fn interruptible<T>(should_stop: &dyn Fn() -> bool, work: impl FnOnce() -> T) -> T {
    // SAFETY: only the lifetime changes, and the pointer is removed before this returns.
    let erased = unsafe { std::mem::transmute::<&dyn Fn() -> bool, ShouldStop>(should_stop) };
    let _restore = Restore(SHOULD_STOP.replace(Some(erased)));
    work()
}

/// Fails if the caller wants to stop. Long work calls this between its steps.
///
/// Python runs its signal handlers in here, and they may call any part of oarlock.
pub fn checkpoint() -> Result<()> {
    let Some(should_stop) = SHOULD_STOP.get() else { return Ok(()) };
    // SAFETY: `interruptible` is further up this thread's stack, and has the reference.
    let should_stop = unsafe { &*should_stop };
    enforce!(!should_stop(), Interrupted, "the caller has asked to stop");
    Ok(())
}
