//! One accelerator: the way to its driver, and its memory.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Driver, Memory};
use crate::memory::{BlockSource, CachingAllocator, release_finished};
use crate::sync::{Once, OnceBox};
use crate::{Context, Place, Result};

/// One accelerator. It lives as long as the process.
pub struct Device {
    place: Place,
    driver: &'static dyn Driver,
    /// The process that found it. A forked child has neither the driver's threads nor its contexts.
    process: u32,
    started: Once<Result<()>>,
    own_memory: OnceBox<Arc<CachingAllocator>>,
    pinned_memory: OnceBox<Arc<CachingAllocator>>,
}

impl Device {
    /// A device that has not been touched yet.
    pub fn new(place: Place, driver: &'static dyn Driver) -> Self {
        Self {
            place,
            driver,
            process: std::process::id(),
            started: Once::new(),
            own_memory: OnceBox::new(),
            pinned_memory: OnceBox::new(),
        }
    }

    /// The place.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Its number among its driver's devices.
    pub(super) fn index(&self) -> u32 {
        self.place.index().unwrap_or(0)
    }

    /// A line about it for people.
    pub fn description(&self) -> String {
        self.driver.description(self.index())
    }

    /// The vendor's interface.
    pub fn driver(&self) -> &'static dyn Driver {
        self.driver
    }

    /// The allocator of its own memory.
    pub fn allocator(&'static self) -> Arc<CachingAllocator> {
        self.allocator_of(Memory::Device)
    }

    /// The allocator of one of its driver's memories.
    pub(crate) fn allocator_of(&'static self, memory: Memory) -> Arc<CachingAllocator> {
        let cell = match memory {
            Memory::Device => &self.own_memory,
            Memory::Pinned => &self.pinned_memory,
        };
        cell.get_or_init(|| Arc::new(CachingAllocator::new(DriverMemory { device: self, memory }))).clone()
    }

    /// Makes this the calling thread's current device of its kind, until another is.
    pub fn make_current(&self) -> Result<()> {
        std::mem::forget(self.guard()?);
        Ok(())
    }

    /// Waits for the work on all its streams.
    pub fn synchronize(&self) -> Result<()> {
        self.call(|driver, index| driver.synchronize_device(index))?;
        release_finished();
        Ok(())
    }

    /// Makes this the calling thread's current device, until the guard is dropped.
    pub fn guard(&self) -> Result<DeviceGuard<'_>> {
        self.check_process()?;
        let previous = self.driver.enter(self.index())?;
        Ok(DeviceGuard { device: self, previous, _same_thread: PhantomData })
    }

    /// Fails in a forked child, where a driver may wait for a lock or a thread that the parent had.
    pub(super) fn check_process(&self) -> Result<()> {
        enforce!(
            self.process == std::process::id(),
            PreconditionNotMet,
            "devices were opened before this process was forked: start it with spawn instead"
        );
        Ok(())
    }

    /// Has the driver prepare it, the first time.
    pub(super) fn start(&self) -> Result<()> {
        let outcome = self.started.get_or_init(|| self.call(|driver, index| driver.start(index)));
        outcome.context(|| format!("while starting {}", self.place))?.clone()
    }

    /// Calls the driver with this device current, and names the place in any error.
    pub(crate) fn call<T>(&self, call: impl FnOnce(&dyn Driver, u32) -> Result<T>) -> Result<T> {
        let location = || format!("on {}", self.place);
        let _current = self.guard().context(location)?;
        call(self.driver, self.index()).context(location)
    }
}

/// Puts back the device that was current.
pub struct DeviceGuard<'a> {
    device: &'a Device,
    previous: Option<usize>,
    /// The current device is a property of the thread, so the guard must not leave it.
    _same_thread: PhantomData<*const ()>,
}

impl Drop for DeviceGuard<'_> {
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // Every call here sets its own device, so a failure could only affect other code on this thread.
            let _ = self.device.driver.leave(previous);
        }
    }
}

/// One of a device's memories, as the source of a cache.
struct DriverMemory {
    device: &'static Device,
    memory: Memory,
}

impl BlockSource for DriverMemory {
    fn place(&self) -> Place {
        match self.memory {
            Memory::Device => self.device.place.clone(),
            Memory::Pinned => Place::GpuPinned,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.device.call(|driver, index| driver.allocate(index, self.memory, bytes))
    }

    unsafe fn free(&self, block: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches that `allocate` gave the block, and that nothing uses it.
        self.device.call(|driver, index| unsafe { driver.free(index, self.memory, block, bytes) })
    }
}
