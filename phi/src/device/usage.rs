//! Recording which streams use a tensor's memory, so that queued work owns its buffers until it is done.

use super::Stream;
use crate::memory::Allocation;
use crate::{DenseTensor, Result};

impl Allocation {
    /// Says that work just queued on a stream uses this block, which then outlives that work.
    pub fn record_stream(&self, stream: &Stream) {
        self.pending().record(stream.to_queue(), false);
    }
}

impl DenseTensor {
    /// [Records a stream](Allocation::record_stream) on its memory.
    pub fn record_stream(&self, stream: &Stream) {
        if let Some(block) = self.block() {
            block.record_stream(stream);
        }
    }

    /// Like [`Self::record_stream`], and [`Self::wait`] will wait for that work.
    pub fn record_pending(&self, stream: &Stream) {
        if let Some(block) = self.block() {
            block.pending().record(stream.to_queue(), true);
        }
    }

    /// Orders what comes next after the pending work on this tensor: on a stream, or else on the host.
    pub fn wait(&self, on: Option<&Stream>) -> Result<()> {
        let Some(block) = self.block() else { return Ok(()) };
        for busy in block.pending().awaited_queues().into_iter().filter_map(Stream::from_queue) {
            match on {
                // A stream does its own work in order.
                Some(waiting) if *waiting == busy => {}
                Some(waiting) => waiting.wait_event(&busy.record_event()?)?,
                None => busy.synchronize()?,
            }
        }
        Ok(())
    }
}
