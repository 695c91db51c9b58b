//! Which streams use a block of memory, so that queued work owns its buffers until it is done.

use std::any::Any;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Event, Stream};
use crate::memory::Allocation;
use crate::{DenseTensor, Result};

type Owner = Box<dyn Any + Send + Sync>;

/// The blocks that were dropped while streams had work left on them, each with the end of that work.
static LINGERING: Mutex<Vec<(Vec<Event>, Owner)>> = Mutex::new(Vec::new());

struct Use {
    stream: Stream,
    ticket: u64,
    /// Whether the block's next user has to wait for it. An executor orders its own work, and says no.
    is_awaited: bool,
}

#[derive(Default)]
pub(crate) struct Usage(Mutex<Vec<Use>>);

impl Usage {
    fn unfinished(&self) -> MutexGuard<'_, Vec<Use>> {
        let mut uses = crate::lock(&self.0);
        uses.retain(|used| !used.stream.has_finished(used.ticket));
        uses
    }

    fn record(&self, stream: &Stream, is_awaited: bool) {
        let mut uses = self.unfinished();
        uses.retain(|used| used.stream != *stream || used.is_awaited != is_awaited);
        uses.push(Use { stream: stream.clone(), ticket: stream.ticket(), is_awaited });
    }

    /// Drops the block's owner now, or else once the streams that use it have got past this point.
    pub fn release_when_idle(&mut self, owner: Owner) {
        let uses = std::mem::take(self.0.get_mut().unwrap_or_else(PoisonError::into_inner));
        let busy = uses.iter().filter(|used| !used.stream.has_finished(used.ticket));
        // Without an event there is only waiting. A stream that fails has stopped using its buffers too.
        let end =
            |used: &Use| used.stream.record_event().inspect_err(|_| drop(used.stream.synchronize())).ok();
        let events: Vec<_> = busy.filter_map(end).collect();
        if !events.is_empty() {
            crate::lock(&LINGERING).push((events, owner));
        }
    }
}

/// Frees the dropped blocks whose streams are done with them. With `wait`, that is all of them.
pub(crate) fn release_finished(wait: bool) {
    // Taken out first, since dropping an owner may drop another block.
    let mut lingering = std::mem::take(&mut *crate::lock(&LINGERING));
    if wait {
        lingering.iter().flat_map(|(events, _)| events).for_each(|event| drop(event.synchronize()));
    }
    lingering.retain(|(events, _)| !wait && events.iter().any(|event| !event.query().unwrap_or(false)));
    crate::lock(&LINGERING).append(&mut lingering);
}

impl Allocation {
    /// Says that work just queued on a stream uses this block, which then outlives that work.
    pub fn record_stream(&self, stream: &Stream) {
        self.usage.record(stream, false);
    }
}

impl DenseTensor {
    /// [Records a stream](Allocation::record_stream) on its memory.
    pub fn record_stream(&self, stream: &Stream) {
        self.holder().into_iter().for_each(|block| block.record_stream(stream));
    }

    /// Like [`Self::record_stream`], and [`Self::wait`] will wait for that work.
    pub fn record_pending(&self, stream: &Stream) {
        self.holder().into_iter().for_each(|block| block.usage.record(stream, true));
    }

    /// Orders what comes next after the pending work on this tensor: on a stream, or else on the host.
    pub fn wait(&self, on: Option<&Stream>) -> Result<()> {
        let Ok(block) = self.holder() else { return Ok(()) };
        let pending = |used: &Use| (used.is_awaited && Some(&used.stream) != on).then(|| used.stream.clone());
        let streams: Vec<_> = block.usage.unfinished().iter().filter_map(pending).collect();
        streams.iter().try_for_each(|stream| match on {
            Some(waiting) => waiting.wait_event(&stream.record_event()?),
            None => stream.synchronize(),
        })
    }
}
