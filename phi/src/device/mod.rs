//! Accelerators. A device is a run-time value, and a [`Driver`] is all that differs between vendors.

mod copy;
pub(crate) mod discovery;
mod driver;
mod stream;
mod usage;

use std::sync::{Arc, OnceLock};

pub use copy::copy;
pub use driver::{Direction, Driver, Handle, Memory};
pub use stream::{Event, Priority, Stream, Timestamp};
pub(crate) use usage::{Usage, release_finished};

use crate::memory::CachingAllocator;
use crate::{Context, Place, Result};

/// One accelerator. It lives as long as the process.
pub struct Device {
    place: Place,
    index: u32,
    driver: &'static dyn Driver,
    /// The process that found it. A forked child has neither its threads nor its contexts.
    process: u32,
    started: OnceLock<Result<()>>,
    allocators: [OnceLock<Arc<CachingAllocator>>; 2],
    stream: OnceLock<Result<Stream>>,
}

impl Device {
    /// A device that has not been touched yet.
    pub fn new(place: Place, driver: &'static dyn Driver) -> Self {
        let (index, (started, allocators, stream)) = (place.index().unwrap_or(0), Default::default());
        Self { place, index, driver, process: std::process::id(), started, allocators, stream }
    }

    /// The place.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// A line about it for people.
    pub fn description(&self) -> String {
        self.driver.description(self.index)
    }

    /// The vendor's interface.
    pub fn driver(&self) -> &'static dyn Driver {
        self.driver
    }

    /// The allocator of its memory.
    pub fn allocator(&'static self) -> Arc<CachingAllocator> {
        self.allocator_of(Memory::Device)
    }

    pub(crate) fn allocator_of(&'static self, memory: Memory) -> Arc<CachingAllocator> {
        self.allocators[memory as usize].get_or_init(|| Arc::new(CachingAllocator::new(self, memory))).clone()
    }

    /// Makes this the calling thread's current device of its kind, until another is.
    pub fn make_current(&self) -> Result<()> {
        self.guard().map(std::mem::forget)
    }

    /// The calculation stream of work outside models, whose calls have their own.
    pub fn stream(&'static self) -> Result<Stream> {
        self.stream.get_or_init(|| Stream::new(self, Priority::Normal)).clone()
    }

    /// Waits for the work on all its streams.
    pub fn synchronize(&self) -> Result<()> {
        self.call(|driver, index| driver.synchronize_device(index))?;
        release_finished(false);
        Ok(())
    }

    /// Makes this the calling thread's current device, until the guard is dropped.
    pub fn guard(&self) -> Result<DeviceGuard<'_>> {
        enforce!(
            self.process == std::process::id(),
            PreconditionNotMet,
            "devices were opened before this process was forked: start it with spawn instead"
        );
        let previous = self.driver.enter(self.index)?;
        Ok(DeviceGuard { device: self, previous, _same_thread: std::marker::PhantomData })
    }

    pub(crate) fn start(&self) -> Result<()> {
        self.started.get_or_init(|| self.call(|driver, index| driver.start(index))).clone()
    }

    /// Calls the driver with this device current, and names the place in any error.
    pub(crate) fn call<T>(&self, call: impl FnOnce(&dyn Driver, u32) -> Result<T>) -> Result<T> {
        self.guard().and_then(|_guard| call(self.driver, self.index)).context(|| format!("on {}", self.place))
    }
}

/// Puts back the device that was current.
pub struct DeviceGuard<'a> {
    device: &'a Device,
    previous: Option<usize>,
    _same_thread: std::marker::PhantomData<*const ()>,
}

impl Drop for DeviceGuard<'_> {
    fn drop(&mut self) {
        // Every call here sets its own device, so a failure could only affect other code on this thread.
        let _ = self.previous.map(|previous| self.device.driver.leave(previous));
    }
}
