//! What a caller imposes on the work that its thread does: a way to stop it, and a bound on its memory.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Result;

type ShouldStop = *const dyn Fn() -> bool;

thread_local! {
    static SHOULD_STOP: Cell<Option<ShouldStop>> = const { Cell::new(None) };
    static BUDGET: RefCell<Option<Arc<Budget>>> = const { RefCell::new(None) };
}

struct OnExit<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnExit<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Runs `work`, whose loads, calls and waits fail with [`Interrupted`](crate::ErrorKind::Interrupted) once
/// `should_stop` says so. That is asked often, so it must be quick.
pub fn interruptible<T>(should_stop: &dyn Fn() -> bool, work: impl FnOnce() -> T) -> T {
    // SAFETY: only the lifetime changes, and the pointer is removed before this returns.
    let erased = unsafe { std::mem::transmute::<&dyn Fn() -> bool, ShouldStop>(should_stop) };
    let outer = SHOULD_STOP.replace(Some(erased));
    let _restore = OnExit(|| SHOULD_STOP.set(outer));
    work()
}

/// Long work calls this between its steps.
pub fn checkpoint() -> Result<()> {
    // SAFETY: `interruptible` is further up this thread's stack, and has the reference.
    let should_stop = SHOULD_STOP.get().is_some_and(|should_stop| unsafe { (*should_stop)() });
    enforce!(!should_stop, Interrupted, "the caller has asked to stop");
    Ok(())
}

/// A bound on the bytes of the tensors that are made under it, and are still alive.
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
}

/// Bytes of a budget, which come back when this is dropped.
pub struct Charge(Arc<Budget>, usize);

impl Budget {
    /// A budget of which nothing is used.
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into() })
    }

    /// Runs `work`, charging what this thread allocates meanwhile to a budget if there is one.
    pub fn apply<T>(budget: Option<&Arc<Self>>, work: impl FnOnce() -> T) -> T {
        let mut outer = BUDGET.replace(budget.cloned());
        let _restore = OnExit(|| BUDGET.set(outer.take()));
        work()
    }

    /// The budget that this thread's allocations are charged to.
    pub fn current() -> Option<Arc<Self>> {
        BUDGET.try_with(|budget| budget.borrow().clone()).ok().flatten()
    }

    /// Charges bytes to the current budget, if there is one, until the result is dropped.
    pub fn charge(bytes: usize) -> Result<Option<Charge>> {
        let Some(budget) = Self::current() else { return Ok(None) };
        let limit = budget.limit;
        match budget
            .used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|&sum| sum <= limit))
        {
            Ok(_) => Ok(Some(Charge(budget, bytes))),
            Err(used) => bail!(
                ResourceExhausted,
                "{bytes} more bytes would exceed the memory limit of {limit}, with {used} in use"
            ),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Relaxed);
    }
}
