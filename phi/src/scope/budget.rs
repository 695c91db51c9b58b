//! A model's memory limit. Allocators charge the budget of the thread that calls them.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::error::Result;
use crate::sync::ShortLock;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Budget>>> = const { RefCell::new(None) };
}

/// A bound on the bytes that were allocated under it and are still alive.
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    caches: ShortLock<Vec<Weak<dyn Reclaim>>>,
}

/// A holder of memory that is charged to a budget, but only kept for later use.
pub trait Reclaim: Send + Sync {
    /// Frees all of that memory.
    fn reclaim(&self);
}

/// Bytes of a budget, which come back when this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

/// Puts the outer budget back when it is dropped, even by a panic.
struct Restore(Option<Arc<Budget>>);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

impl Budget {
    /// A budget of which nothing is used.
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), caches: ShortLock::default() })
    }

    /// Runs `work`, charging what this thread allocates meanwhile to a budget if there is one.
    pub fn apply<T>(budget: Option<&Arc<Self>>, work: impl FnOnce() -> T) -> T {
        let _restore = Restore(CURRENT.replace(budget.cloned()));
        work()
    }

    /// The budget that this thread's allocations are charged to. A thread that is ending has none.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|budget| budget.borrow().clone()).unwrap_or(None)
    }

    /// Has a cache give up its memory whenever a charge would otherwise be refused.
    pub fn add_cache(&self, cache: &Arc<impl Reclaim + 'static>) {
        let cache = Arc::downgrade(cache);
        self.caches.lock().push(cache);
    }

    /// Charges bytes to the current budget, if there is one, until the result is dropped.
    pub fn charge(bytes: usize) -> Result<Option<Charge>> {
        let Some(budget) = Self::current() else { return Ok(None) };
        if !budget.try_add(bytes) {
            budget.reclaim();
            enforce!(
                budget.try_add(bytes),
                ResourceExhausted,
                "{bytes} more bytes would exceed the memory limit of {}, with {} in use",
                budget.limit,
                budget.used.load(Relaxed)
            );
        }
        Ok(Some(Charge { budget, bytes }))
    }

    fn try_add(&self, bytes: usize) -> bool {
        let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    fn reclaim(&self) {
        // The list is copied, so that nothing is freed under its lock.
        let caches = self.caches.lock().clone();
        for cache in caches.iter().filter_map(Weak::upgrade) {
            cache.reclaim();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
