//! Streams and events.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::{Device, Handle, Priority, Timestamp};
use crate::Result;
use crate::memory::{Fence, WorkQueue, release_finished};
use crate::sync::ShortLock;

/// The calculation stream of each device that has needed one, by the device's address.
static CALCULATION_STREAMS: ShortLock<BTreeMap<usize, Stream>> = ShortLock::new(BTreeMap::new());

impl Device {
    /// The calculation stream of work outside models, whose calls have their own.
    pub fn stream(&'static self) -> Result<Stream> {
        let key = std::ptr::from_ref(self).addr();
        if let Some(stream) = CALCULATION_STREAMS.lock().get(&key) {
            return Ok(stream.clone());
        }
        // If another thread is quicker, its stream is kept, and this one is destroyed after the lock is freed.
        let fresh = Stream::new(self, Priority::Normal)?;
        let kept = CALCULATION_STREAMS.lock().entry(key).or_insert_with(|| fresh.clone()).clone();
        Ok(kept)
    }
}

/// A queue of work on a device. Clones are the same queue, and dropping the last one waits for it.
#[derive(Clone)]
pub struct Stream(Arc<OwnedStream>);

/// A driver's stream, which is destroyed with this.
struct OwnedStream {
    device: &'static Device,
    handle: Handle,
    priority: Priority,
    /// The latest ticket. Tickets number points in the queue, so that finished work is known without asking the
    /// device.
    issued: AtomicU64,
    /// The latest ticket whose work is known to be done.
    finished: AtomicU64,
}

impl Stream {
    /// A new, empty stream.
    pub fn new(device: &'static Device, priority: Priority) -> Result<Self> {
        let handle = device.call(|driver, index| driver.create_stream(index, priority))?;
        Ok(Self(Arc::new(OwnedStream { device, handle, priority, issued: 0.into(), finished: 0.into() })))
    }

    /// Its device.
    pub fn device(&self) -> &'static Device {
        self.0.device
    }

    /// The priority that it was made with.
    pub fn priority(&self) -> Priority {
        self.0.priority
    }

    /// The driver's own stream.
    pub fn handle(&self) -> Handle {
        self.0.handle
    }

    /// Waits for the work queued so far, and reports a failure in it.
    pub fn synchronize(&self) -> Result<()> {
        let ticket = self.0.issued.load(SeqCst);
        // SAFETY: the stream owns its handle.
        self.device().call(|driver, index| unsafe { driver.synchronize_stream(index, self.handle()) })?;
        self.0.finished.fetch_max(ticket, SeqCst);
        release_finished();
        Ok(())
    }

    /// Whether the work queued so far is done.
    pub fn query(&self) -> Result<bool> {
        // SAFETY: the stream owns its handle.
        self.device().call(|driver, index| unsafe { driver.query_stream(index, self.handle()) })
    }

    /// Makes later work here wait for the event's latest recording. The host waits instead if the event is
    /// another device's.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        if !std::ptr::eq(event.device, self.device()) {
            return event.synchronize();
        }
        // SAFETY: the stream and the event own their handles, and are on this device.
        self.device().call(|driver, index| unsafe { driver.wait_event(index, self.handle(), event.handle) })
    }

    /// A new event that marks the work queued so far.
    pub fn record_event(&self) -> Result<Event> {
        let event = Event::new(self.device())?;
        event.record(self)?;
        Ok(event)
    }

    /// When the work queued so far ends.
    pub fn timestamp(&self) -> Result<Timestamp> {
        let timestamp = Timestamp::default();
        self.device().call(|driver, index| {
            // SAFETY: the stream owns its handle.
            unsafe { driver.mark_time(index, self.handle(), timestamp.clone()) }
        })?;
        Ok(timestamp)
    }

    /// The stream as a block of memory records it.
    pub(super) fn to_queue(&self) -> Arc<dyn WorkQueue> {
        self.0.clone()
    }

    /// The inverse of [`Self::to_queue`].
    pub(super) fn from_queue(queue: Arc<dyn WorkQueue>) -> Option<Self> {
        let queue: Arc<dyn Any + Send + Sync> = queue;
        queue.downcast().ok().map(Self)
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl WorkQueue for OwnedStream {
    fn ticket(&self) -> u64 {
        self.issued.fetch_add(1, SeqCst) + 1
    }

    fn has_finished(&self, ticket: u64) -> bool {
        self.finished.load(SeqCst) >= ticket
    }

    fn fence(self: Arc<Self>) -> Option<Box<dyn Fence>> {
        let stream = Stream(self);
        if let Ok(event) = stream.record_event() {
            return Some(Box::new(event));
        }
        // A stream that reports a failure has stopped using its buffers too.
        let _ = stream.synchronize();
        None
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // Nobody is left to hear of a failure.
        let _ = self.device.call(|driver, index| {
            // SAFETY: the stream owns its handle.
            let _ = unsafe { driver.synchronize_stream(index, self.handle) };
            // SAFETY: the handle goes with its owner.
            unsafe { driver.destroy_stream(index, self.handle) }
        });
    }
}

/// A point in a stream that others can wait for. Until it is recorded, it counts as reached.
pub struct Event {
    device: &'static Device,
    handle: Handle,
}

impl Event {
    /// A new event.
    pub fn new(device: &'static Device) -> Result<Self> {
        let handle = device.call(|driver, index| driver.create_event(index))?;
        Ok(Self { device, handle })
    }

    /// Its device.
    pub fn device(&self) -> &'static Device {
        self.device
    }

    /// Marks the work queued so far on a stream of its device. Earlier waits keep the point that they saw.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        let place = stream.device().place();
        enforce_eq!(place, self.device.place(), InvalidArgument, "the stream is another device's");
        // SAFETY: the stream and the event own their handles, and are on this device.
        self.device.call(|driver, index| unsafe { driver.record_event(index, stream.handle(), self.handle) })
    }

    /// Waits for the marked work, and reports a failure in it.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event owns its handle.
        self.device.call(|driver, index| unsafe { driver.synchronize_event(index, self.handle) })
    }

    /// Whether the marked work is done.
    pub fn query(&self) -> Result<bool> {
        // SAFETY: the event owns its handle.
        self.device.call(|driver, index| unsafe { driver.query_event(index, self.handle) })
    }
}

impl Fence for Event {
    fn is_reached(&self) -> bool {
        self.query().unwrap_or(false)
    }

    fn wait(&self) {
        // Work that has failed no longer uses its buffers, and its stream reports the failure.
        let _ = self.synchronize();
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event owns its handle, which goes with it.
        let _ = self.device.call(|driver, index| unsafe { driver.destroy_event(index, self.handle) });
    }
}
