//! A device's memory. Drivers are slow to allocate and may stall every stream to free, so blocks are kept.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Allocation, Allocator, Counters, Stats};
use crate::device::{Device, Memory, release_finished};
use crate::scope::{Budget, Charge};
use crate::{Place, Result};

const GRANULE: usize = 512;

/// Keeps freed blocks by size. A block comes back only when no stream has work left on it.
pub struct CachingAllocator {
    device: &'static Device,
    memory: Memory,
    counters: Counters,
    spare: Mutex<BTreeMap<usize, Vec<Address>>>,
}

#[derive(Clone, Copy)]
struct Address(NonNull<u8>);

// SAFETY: it is never dereferenced here, and any thread may free it.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl CachingAllocator {
    pub(crate) fn new(device: &'static Device, memory: Memory) -> Self {
        Self { device, memory, counters: Counters::default(), spare: Mutex::default() }
    }

    fn spare(&self) -> MutexGuard<'_, BTreeMap<usize, Vec<Address>>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the driver back every block that is not in use, after waiting for those that streams hold.
    pub fn empty_cache(&self) -> Result<()> {
        release_finished(true);
        self.free_spare()
    }

    fn free_spare(&self) -> Result<()> {
        let spare = std::mem::take(&mut *self.spare());
        let blocks =
            spare.into_iter().flat_map(|(size, blocks)| blocks.into_iter().map(move |block| (block, size)));
        blocks.map(|(block, size)| self.free(block, size)).fold(Ok(()), Result::and)
    }

    fn free(&self, block: Address, size: usize) -> Result<()> {
        // SAFETY: it came from the driver with this size, and its last user has finished.
        self.device.call(|driver, index| unsafe { driver.free(index, self.memory, block.0, size) })
    }

    fn obtain(&self, size: usize) -> Result<Address> {
        release_finished(false);
        if let Some(block) = self.spare().get_mut(&size).and_then(Vec::pop) {
            return Ok(block);
        }
        // Changing shapes would otherwise fill the device with sizes that never come again.
        if self.stats().cached > self.stats().peak {
            self.free_spare()?;
        }
        let fresh =
            || self.device.call(|driver, index| driver.allocate(index, self.memory, size)).map(Address);
        fresh().or_else(|_| self.empty_cache().and_then(|()| fresh()))
    }
}

impl Allocator for CachingAllocator {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Allocation> {
        // Eight sizes per doubling: at most an eighth is wasted, and similar requests share blocks.
        let step = (1_usize << bytes.max(1).ilog2() >> 3).max(GRANULE);
        let size = bytes.max(1).checked_next_multiple_of(step).unwrap_or(bytes);
        let (_charge, address) = (Budget::charge(bytes)?, self.obtain(size)?);
        let place =
            if self.memory == Memory::Pinned { Place::GpuPinned } else { self.device.place().clone() };
        self.counters.record_allocation(size);
        // SAFETY: the loan holds the block, and nobody else does until it ends.
        Ok(unsafe {
            Allocation::new(
                address.0,
                bytes,
                place,
                true,
                Loan { address, size, home: self, is_retired: false.into(), _charge },
            )
        })
    }

    fn stats(&self) -> Stats {
        Stats {
            cached: self.spare().iter().map(|(size, blocks)| size * blocks.len()).sum(),
            ..self.counters.read()
        }
    }
}

/// The owner of a whole block of a driver.
pub(crate) struct Loan {
    address: Address,
    size: usize,
    home: Arc<CachingAllocator>,
    is_retired: AtomicBool,
    _charge: Option<Charge>,
}

impl Loan {
    /// Has the block go back to the driver. Reused, it would keep its IPC handle, and an old message would
    /// open another tensor.
    #[cfg(target_os = "linux")]
    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.home.counters.record_release(self.size);
        if self.is_retired.load(SeqCst) {
            let _ = self.home.free(self.address, self.size);
        } else {
            self.home.spare().entry(self.size).or_default().push(self.address);
        }
    }
}
