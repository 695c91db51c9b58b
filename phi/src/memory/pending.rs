//! The queued work that uses a block. A dropped block lingers until that work is done.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::sync::{OnceBox, ShortLock};

/// A queue that does its work in order, after the call that queued it has returned: a device's stream.
pub(crate) trait WorkQueue: Any + Send + Sync {
    /// A number that stands for the work queued so far.
    fn ticket(&self) -> u64;

    /// Whether a ticket's work is known to be done. It does not ask the device.
    fn has_finished(&self, ticket: u64) -> bool;

    /// Marks the work queued so far. A queue that cannot waits for that work instead, and gives nothing.
    fn fence(self: Arc<Self>) -> Option<Box<dyn Fence>>;
}

/// A point in a [`WorkQueue`].
pub(crate) trait Fence: Send + Sync {
    /// Whether the work before it is done.
    fn is_reached(&self) -> bool;

    /// Waits until the work before it is done or has failed.
    fn wait(&self);
}

/// A queue's latest work on a block.
struct Use {
    queue: Arc<dyn WorkQueue>,
    ticket: u64,
    /// Whether the block's next user has to wait for it. An executor orders its own work, and says no.
    is_awaited: bool,
}

impl Use {
    fn is_finished(&self) -> bool {
        self.queue.has_finished(self.ticket)
    }
}

/// Few queues use one block.
type Uses = SmallVec<[Use; 2]>;

/// The queues that have work on one block. A block that no queue has used takes no lock and no heap memory.
#[derive(Default)]
pub(crate) struct PendingWork(OnceBox<ShortLock<Uses>>);

impl PendingWork {
    /// Notes that the work just put on a queue uses the block.
    pub fn record(&self, queue: Arc<dyn WorkQueue>, is_awaited: bool) {
        let latest = Use { ticket: queue.ticket(), queue, is_awaited };
        let is_superseded =
            |used: &Use| Arc::ptr_eq(&used.queue, &latest.queue) && used.is_awaited == is_awaited;
        // Dropping the last reference to a queue waits for it, so these are dropped after the lock.
        let mut obsolete = Uses::new();
        let mut uses = self.0.get_or_init(ShortLock::default).lock();
        for used in std::mem::take(&mut *uses) {
            if used.is_finished() || is_superseded(&used) {
                obsolete.push(used);
            } else {
                uses.push(used);
            }
        }
        uses.push(latest);
    }

    /// The queues whose unfinished work the block's next user has to wait for.
    pub fn awaited_queues(&self) -> Vec<Arc<dyn WorkQueue>> {
        let Some(uses) = self.0.get() else { return Vec::new() };
        // As in `record`, these are dropped after the lock.
        let mut finished = Uses::new();
        let mut uses = uses.lock();
        for used in std::mem::take(&mut *uses) {
            if used.is_finished() {
                finished.push(used);
            } else {
                uses.push(used);
            }
        }
        uses.iter().filter(|used| used.is_awaited).map(|used| used.queue.clone()).collect()
    }

    /// Drops the block's owner now, or else once every queue that uses the block has got past this point.
    #[inline]
    pub(super) fn release_when_idle(&mut self, owner: impl Send + Sync + 'static) {
        if let Some(uses) = self.0.take() {
            let uses = std::mem::take(&mut *uses.lock());
            linger(&uses, Arc::new(owner));
        }
    }
}

/// A dropped block that one queue is not done with.
struct Lingering {
    fence: Box<dyn Fence>,
    /// Each queue that uses the block has a reference, so the block is freed when the last is done.
    _owner: Arc<dyn Send + Sync>,
}

/// The dropped blocks of each queue, oldest first, by the queue's address. A queue reaches its fences in order,
/// so only the oldest has to be asked.
static LINGERING: ShortLock<BTreeMap<usize, VecDeque<Arc<Lingering>>>> = ShortLock::new(BTreeMap::new());

/// Has each queue with unfinished work keep a dropped block's owner.
fn linger(uses: &[Use], owner: Arc<dyn Send + Sync>) {
    for used in uses.iter().filter(|used| !used.is_finished()) {
        if let Some(fence) = used.queue.clone().fence() {
            let block = Arc::new(Lingering { fence, _owner: owner.clone() });
            LINGERING.lock().entry(Arc::as_ptr(&used.queue).addr()).or_default().push_back(block);
        }
    }
}

/// The oldest dropped block of a queue.
fn oldest(queue: usize) -> Option<Arc<Lingering>> {
    LINGERING.lock().get(&queue)?.front().cloned()
}

/// Removes a queue's oldest block from the table, unless another thread has. The caller's reference keeps the
/// block from being freed under the lock.
fn remove_oldest(queue: usize, block: &Arc<Lingering>) {
    let mut lingering = LINGERING.lock();
    let Some(blocks) = lingering.get_mut(&queue) else { return };
    if blocks.front().is_some_and(|front| Arc::ptr_eq(front, block)) {
        blocks.pop_front();
    }
    if blocks.is_empty() {
        lingering.remove(&queue);
    }
}

/// Frees the dropped blocks whose queues are done with them.
pub(crate) fn release_finished() {
    let queues: SmallVec<[usize; 8]> = LINGERING.lock().keys().copied().collect();
    for queue in queues {
        while let Some(block) = oldest(queue)
            && block.fence.is_reached()
        {
            remove_oldest(queue, &block);
        }
    }
}

/// Waits for the queues that hold dropped blocks, frees those, and tells whether there were any.
pub(super) fn release_all() -> bool {
    // Freeing a part may drop its arena, which may linger in turn. Owners nest no deeper than that.
    let had_blocks = wait_and_release();
    wait_and_release();
    had_blocks
}

/// One pass of [`release_all`], over the blocks that linger now.
fn wait_and_release() -> bool {
    let lingering = std::mem::take(&mut *LINGERING.lock());
    for block in lingering.values().flatten() {
        block.fence.wait();
    }
    !lingering.is_empty()
}
