//! Reuse of the blocks that results are returned in.

use std::sync::{Arc, Weak};

use super::{Allocation, Allocator, Stats};
use crate::error::Result;
use crate::sync::ShortLock;

/// The smallest block that is kept. Below it the heap is as quick, and takes no page faults.
const MIN_BYTES: usize = 32 << 10;

/// Keeps a few released blocks for the next request, because touching fresh pages costs far more than
/// writing warm ones. Blocks that outlive the recycler are simply freed.
pub struct Recycler {
    source: Arc<dyn Allocator>,
    capacity: usize,
    /// The released blocks, with the oldest first.
    spare: ShortLock<Vec<Allocation>>,
}

impl Recycler {
    /// Keeps at most `capacity` blocks of `source`.
    pub fn new(source: Arc<dyn Allocator>, capacity: usize) -> Self {
        Self { source, capacity, spare: ShortLock::default() }
    }

    /// Gives the spare blocks back.
    pub fn clear(&self) {
        let spare = std::mem::take(&mut *self.spare.lock());
        drop(spare);
    }

    /// The newest spare block that is large enough, and at most twice as large.
    fn take(&self, bytes: usize) -> Option<Allocation> {
        let mut spare = self.spare.lock();
        let index = spare.iter().rposition(|block| block.size() >= bytes && block.size() / 2 <= bytes)?;
        Some(spare.remove(index))
    }

    /// Keeps a block. If that is one too many, it returns the oldest, to be freed outside the lock.
    fn keep(&self, block: Allocation) -> Option<Allocation> {
        let mut spare = self.spare.lock();
        spare.push(block);
        if spare.len() > self.capacity { Some(spare.remove(0)) } else { None }
    }
}

impl Allocator for Recycler {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Allocation> {
        if bytes < MIN_BYTES {
            return self.source.clone().allocate(bytes);
        }
        let block = match self.take(bytes) {
            Some(block) => block,
            None => self.source.clone().allocate(bytes)?,
        };
        let start = block.start();
        let place = block.place().clone();
        let loan = Loan { block: Some(block), home: Arc::downgrade(&self) };
        // SAFETY: the loan holds the block, and nobody else does until it ends.
        Ok(unsafe { Allocation::new(start, bytes, place, true, loan) })
    }

    fn stats(&self) -> Stats {
        self.source.stats()
    }
}

/// The owner of a block that is in use. Dropping it returns the block to its recycler.
struct Loan {
    block: Option<Allocation>,
    home: Weak<Recycler>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade()
            && let Some(block) = self.block.take()
        {
            drop(home.keep(block));
        }
    }
}
