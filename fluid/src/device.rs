//! Accelerators: finding them, their memory, and streams for copies that overlap other work.

use std::fmt;

pub use phi::device::Priority;
pub use phi::memory::Stats as MemoryStats;
use phi::{ContextPool, Place, Result};

/// The places that can be used, the CPU first. The first call loads the devices' libraries.
pub fn places() -> Vec<Place> {
    ContextPool::global().places()
}

/// The calling thread's current device, among those of the same kind as `place`.
///
/// That is the vendor's notion, which other libraries in the process share. Nothing here depends on it, and
/// every call puts it back.
pub fn current(place: &Place) -> Result<Place> {
    Ok(ContextPool::global().current(place)?.place().clone())
}

/// Makes an accelerator the [current] one of its kind.
pub fn set_current(place: &Place) -> Result<()> {
    ContextPool::global().device(place)?.make_current()
}

/// Waits for all the work that is queued at a place.
pub fn synchronize(place: &Place) -> Result<()> {
    if let Some(device) = ContextPool::global().get(place)?.device() {
        device.synchronize()?;
    }
    Ok(())
}

/// The figures of the allocator at a place.
pub fn memory_stats(place: &Place) -> Result<MemoryStats> {
    Ok(ContextPool::global().allocator(place)?.stats())
}

/// Gives a device back the memory that is kept for reuse.
pub fn empty_cache(place: &Place) -> Result<()> {
    if let Some(cache) = ContextPool::global().cache(place)? {
        cache.empty_cache()?;
    }
    Ok(())
}

/// A queue of work on an accelerator. Clones are the same queue, and dropping the last one waits for it.
#[derive(Clone)]
pub struct Stream(pub(crate) phi::device::Stream);

impl Stream {
    /// A new stream. A device without priorities ignores that.
    pub fn new(place: &Place, priority: Priority) -> Result<Self> {
        phi::device::Stream::new(ContextPool::global().device(place)?, priority).map(Self)
    }

    /// The calculation stream of a place, which collectives are ordered with. A model's calls have their own.
    pub fn current(place: &Place) -> Result<Self> {
        ContextPool::global().device(place)?.stream().map(Self)
    }

    /// Its accelerator.
    pub fn place(&self) -> &Place {
        self.0.device().place()
    }

    /// The priority that it was made with.
    pub fn priority(&self) -> Priority {
        self.0.priority()
    }

    /// Waits for the work queued so far, and reports a failure in it.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    /// Whether the work queued so far is done.
    pub fn query(&self) -> Result<bool> {
        self.0.query()
    }

    /// Makes later work here wait for the event's latest recording.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        self.0.wait_event(&event.0)
    }
}

/// A point in a stream that others can wait for. Until it is recorded, it counts as reached.
pub struct Event(phi::device::Event);

impl Event {
    /// A new event.
    pub fn new(place: &Place) -> Result<Self> {
        phi::device::Event::new(ContextPool::global().device(place)?).map(Self)
    }

    /// Its accelerator.
    pub fn place(&self) -> &Place {
        self.0.device().place()
    }

    /// Marks the work queued so far on a stream at its place.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        self.0.record(&stream.0)
    }

    /// Waits for the marked work.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    /// Whether the marked work is done.
    pub fn query(&self) -> Result<bool> {
        self.0.query()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({}, {:?})", self.place(), self.priority())
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({})", self.place())
    }
}
