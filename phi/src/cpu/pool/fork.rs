//! Noticing that the process has forked, without a system call for each job.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A number that is higher in a forked child than in its parent, once [`watch`] has succeeded.
pub(super) fn generation() -> usize {
    GENERATION.load(Relaxed)
}

/// Makes every later fork raise the child's [`generation`], and tells whether that worked.
#[cfg(unix)]
pub(super) fn watch() -> bool {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Release};

    type Handler = Option<extern "C" fn()>;

    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
    }

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }

    // This is no `Once`, which a child could inherit half done. Two threads may both register, which does no harm.
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if IS_WATCHING.load(Acquire) {
        return true;
    }
    // SAFETY: the handler only writes an atomic, which is allowed between `fork` and `exec`.
    let is_registered = unsafe { pthread_atfork(None, None, Some(in_child)) } == 0;
    IS_WATCHING.store(is_registered, Release);
    is_registered
}

/// Other systems cannot fork.
#[cfg(not(unix))]
pub(super) fn watch() -> bool {
    true
}
