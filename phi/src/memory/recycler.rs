//! Reuse of the blocks that results are returned in.

use std::sync::{Arc, Mutex, Weak};

use super::{Allocation, Allocator, Stats};
use crate::Result;

/// Below this the heap is as quick, and takes no page faults.
const SMALLEST: usize = 32 << 10;

/// Keeps a few released blocks for the next request, because touching fresh pages costs far more than
/// writing warm ones. Blocks that outlive the recycler are simply freed.
pub struct Recycler {
    source: Arc<dyn Allocator>,
    capacity: usize,
    /// Oldest first. Never waited for, so that a forked child cannot inherit a held lock.
    spare: Mutex<Vec<Allocation>>,
}

impl Recycler {
    /// Keeps at most `capacity` blocks of `source`.
    pub fn new(source: Arc<dyn Allocator>, capacity: usize) -> Self {
        Self { source, capacity, spare: Mutex::default() }
    }

    /// Gives the spare blocks back.
    pub fn clear(&self) {
        if let Ok(mut spare) = self.spare.try_lock() {
            spare.clear();
        }
    }

    fn take(&self, bytes: usize) -> Option<Allocation> {
        let mut spare = self.spare.try_lock().ok()?;
        let fits = spare.iter().rposition(|block| block.len >= bytes && block.len / 2 <= bytes)?;
        Some(spare.remove(fits))
    }
}

impl Allocator for Recycler {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Allocation> {
        if bytes < SMALLEST {
            return self.source.clone().allocate(bytes);
        }
        let block = self.take(bytes).map_or_else(|| self.source.clone().allocate(bytes), Ok)?;
        let (start, place) = (block.start, block.place.clone());
        // SAFETY: the loan holds the block, and nobody else does until it ends.
        Ok(unsafe { Allocation::new(start, bytes, place, true, Loan(Some(block), Arc::downgrade(&self))) })
    }

    fn stats(&self) -> Stats {
        self.source.stats()
    }
}

struct Loan(Option<Allocation>, Weak<Recycler>);

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(home) = self.1.upgrade()
            && let Ok(mut spare) = home.spare.try_lock()
        {
            spare.extend(self.0.take());
            if spare.len() > home.capacity {
                spare.remove(0);
            }
        }
    }
}
