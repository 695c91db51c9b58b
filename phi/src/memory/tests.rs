//! Tests of the allocators, and of blocks that linger on a queue.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::*;
use crate::scope::Budget;
use crate::sync::Lock;
use crate::{ErrorKind, Place, Result};

/// Lingering blocks are in one table, and a failed allocation releases them all, so those tests take turns.
static TURN: Lock<()> = Lock::new(());

/// A queue that gets on only when it is told to or waited for.
#[derive(Default)]
struct ManualQueue {
    fences: AtomicU64,
    reached: AtomicU64,
}

thread_local! {
    /// How often this thread has asked a fence.
    static QUERIES: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

struct ManualFence {
    queue: Arc<ManualQueue>,
    number: u64,
}

impl WorkQueue for ManualQueue {
    fn ticket(&self) -> u64 {
        1
    }

    fn has_finished(&self, _: u64) -> bool {
        false
    }

    fn fence(self: Arc<Self>) -> Option<Box<dyn Fence>> {
        let number = self.fences.fetch_add(1, SeqCst) + 1;
        Some(Box::new(ManualFence { queue: self, number }))
    }
}

impl Fence for ManualFence {
    fn is_reached(&self) -> bool {
        QUERIES.set(QUERIES.get() + 1);
        self.queue.reached.load(SeqCst) >= self.number
    }

    fn wait(&self) {
        self.queue.reached.fetch_max(self.number, SeqCst);
    }
}

/// A device that only counts its free bytes. Its blocks are never touched.
struct SmallDevice(AtomicUsize);

impl BlockSource for SmallDevice {
    fn place(&self) -> Place {
        Place::Gpu(0)
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        let fits = self.0.fetch_update(SeqCst, SeqCst, |free| free.checked_sub(bytes)).is_ok();
        enforce!(fits, ResourceExhausted, "the device is full");
        Ok(NonNull::dangling())
    }

    unsafe fn free(&self, _: NonNull<u8>, bytes: usize) -> Result<()> {
        self.0.fetch_add(bytes, SeqCst);
        Ok(())
    }
}

fn cache_of(capacity: usize) -> Arc<CachingAllocator> {
    Arc::new(CachingAllocator::new(SmallDevice(capacity.into())))
}

/// Allocates a block, and drops it while a queue has work on it.
fn leave_lingering(allocator: Arc<dyn Allocator>, bytes: usize, queue: &Arc<ManualQueue>) {
    allocator.allocate(bytes).unwrap().pending().record(queue.clone(), false);
}

#[test]
fn host_blocks_are_aligned_and_counted() {
    let host = Arc::new(HostAllocator::default());
    let blocks = [0, 100, 5 << 20].map(|bytes| host.clone().allocate(bytes).unwrap());
    assert!(blocks.iter().all(|block| block.start().addr().get().is_multiple_of(ALIGNMENT)));
    drop(blocks);
    assert_eq!(host.stats(), Stats { allocated: 0, peak: 100 + (5 << 20), allocations: 3, cached: 0 });
}

#[test]
fn an_impossible_size_is_an_error() {
    for bytes in [1 << 60, usize::MAX] {
        let error = HostAllocator::global().allocate(bytes).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
    }
}

#[test]
fn a_recycler_reuses_only_what_was_returned_and_fits() {
    let host = Arc::new(HostAllocator::default());
    let recycler = Arc::new(Recycler::new(host.clone(), 1));
    let first = recycler.clone().allocate(1 << 20).unwrap();
    let second = recycler.clone().allocate(1 << 20).unwrap();
    let address = first.start();
    assert_ne!(second.start(), address);
    drop(first);
    assert_ne!(recycler.clone().allocate(100).unwrap().start(), address);
    assert_eq!(recycler.clone().allocate(900_000).unwrap().start(), address);
    drop(recycler);
    drop(second);
    assert_eq!(host.stats().allocated, 0);
}

#[test]
fn a_dropped_block_lingers_until_all_its_queues_are_done() {
    let host = Arc::new(HostAllocator::default());
    let queues: [Arc<ManualQueue>; 2] = Default::default();
    let block = host.clone().allocate(100).unwrap();
    for queue in &queues {
        block.pending().record(queue.clone(), false);
    }
    drop(block);
    for queue in &queues {
        release_finished();
        // Another test's failed allocation may have waited for the queue, so the order of the reads matters.
        assert!(host.stats().allocated == 100 || queue.reached.load(SeqCst) == 1);
        queue.reached.store(1, SeqCst);
    }
    eventually(|| host.stats().allocated == 0);
}

/// Releases finished blocks until a condition holds. Another test's thread may be about to free one.
fn eventually(condition: impl Fn() -> bool) {
    for _ in 0..30_000 {
        release_finished();
        if condition() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    panic!("a block was never released");
}

#[test]
fn an_allocation_asks_only_the_oldest_lingering_block() {
    const BLOCKS: usize = 1000;
    let _turn = TURN.lock().unwrap();
    let cache = cache_of(usize::MAX);
    let queue = Arc::default();
    for _ in 0..BLOCKS {
        leave_lingering(cache.clone(), 512, &queue);
    }
    assert!(QUERIES.get() <= 4 * BLOCKS, "{} queries", QUERIES.get());
    queue.reached.store(u64::MAX, SeqCst);
    eventually(|| cache.stats().cached >= 512 && cache.stats().allocated == 0);
}

#[test]
fn spare_and_lingering_blocks_make_way_on_a_full_device() {
    let _turn = TURN.lock().unwrap();
    let cache = cache_of(4096);
    leave_lingering(cache.clone(), 1024, &Arc::default());
    drop(cache.clone().allocate(2048).unwrap());
    let _whole = cache.clone().allocate(4096).unwrap();
    assert_eq!(cache.stats().cached, 0);
    assert_eq!(cache.allocate(1).err().unwrap().kind(), ErrorKind::ResourceExhausted);
}

#[test]
fn lingering_blocks_make_way_under_a_memory_limit() {
    let _turn = TURN.lock().unwrap();
    let allocators: [Arc<dyn Allocator>; 2] = [HostAllocator::global(), cache_of(usize::MAX)];
    for allocator in allocators {
        Budget::apply(Some(&Budget::new(1500)), || {
            leave_lingering(allocator.clone(), 1000, &Arc::default());
            let _held = allocator.clone().allocate(1000).unwrap();
            assert!(allocator.clone().allocate(1000).is_err());
        });
    }
}
