//! Streams and events.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::{Device, Handle, release_finished};
use crate::Result;

/// Which stream's work a device starts first when both are ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Priority {
    High,
    #[default]
    Normal,
}

/// A queue of work on a device. Clones are the same queue, and dropping the last one waits for it.
#[derive(Clone)]
pub struct Stream(Arc<Queue>);

struct Queue {
    device: &'static Device,
    handle: Handle,
    priority: Priority,
    /// Tickets number points in the queue, so that finished work is known without asking the device.
    issued: AtomicU64,
    finished: AtomicU64,
}

impl Stream {
    /// A new, empty stream.
    pub fn new(device: &'static Device, priority: Priority) -> Result<Self> {
        let handle = device.call(|driver, index| driver.create_stream(index, priority))?;
        Ok(Self(Arc::new(Queue { device, handle, priority, issued: 0.into(), finished: 0.into() })))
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
        self.device().call(|driver, index| driver.synchronize_stream(index, self.handle()))?;
        self.0.finished.fetch_max(ticket, SeqCst);
        release_finished(false);
        Ok(())
    }

    /// Whether the work queued so far is done.
    pub fn query(&self) -> Result<bool> {
        self.device().call(|driver, index| driver.query_stream(index, self.handle()))
    }

    /// Makes later work here wait for the event's latest recording. The host waits instead if the event is
    /// another device's.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        if !std::ptr::eq(event.device, self.device()) {
            return event.synchronize();
        }
        self.device().call(|driver, index| driver.wait_event(index, self.handle(), event.handle))
    }

    /// A new event that marks the work queued so far.
    pub fn record_event(&self) -> Result<Event> {
        let event = Event::new(self.device())?;
        event.record(self).map(|()| event)
    }

    /// When the work queued so far ends.
    pub fn timestamp(&self) -> Result<Timestamp> {
        let timestamp = Timestamp::default();
        self.device().call(|driver, index| driver.mark_time(index, self.handle(), timestamp.clone()))?;
        Ok(timestamp)
    }

    /// Stands for the work queued so far.
    pub(super) fn ticket(&self) -> u64 {
        self.0.issued.fetch_add(1, SeqCst) + 1
    }

    pub(super) fn has_finished(&self, ticket: u64) -> bool {
        self.0.finished.load(SeqCst) >= ticket
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Nobody is left to hear of a failure.
        let _ = self.device.call(|driver, index| {
            let _ = driver.synchronize_stream(index, self.handle);
            driver.destroy_stream(index, self.handle)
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
        Ok(Self { device, handle: device.call(|driver, index| driver.create_event(index))? })
    }

    /// Its device.
    pub fn device(&self) -> &'static Device {
        self.device
    }

    /// Marks the work queued so far on a stream of its device. Earlier waits keep the point that they saw.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        enforce_eq!(
            stream.device().place(),
            self.device.place(),
            InvalidArgument,
            "the stream is another device's"
        );
        self.device.call(|driver, index| driver.record_event(index, stream.handle(), self.handle))
    }

    /// Waits for the marked work, and reports a failure in it.
    pub fn synchronize(&self) -> Result<()> {
        self.device.call(|driver, index| driver.synchronize_event(index, self.handle))
    }

    /// Whether the marked work is done.
    pub fn query(&self) -> Result<bool> {
        self.device.call(|driver, index| driver.query_event(index, self.handle))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let _ = self.device.call(|driver, index| driver.destroy_event(index, self.handle));
    }
}

/// A moment that is known once a stream has got to it.
#[derive(Clone, Debug, Default)]
pub struct Timestamp(Arc<OnceLock<Instant>>);

impl Timestamp {
    /// This moment.
    pub fn now() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    /// Says that the moment has come.
    pub fn set(&self) {
        self.0.get_or_init(Instant::now);
    }

    /// The moment, if it has come.
    pub fn get(&self) -> Option<Instant> {
        self.0.get().copied()
    }
}
