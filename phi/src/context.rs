//! What a kernel runs on, and the places that this process can use.

use std::sync::{Arc, OnceLock};

use crate::cpu::CpuContext;
use crate::device::discovery::Discovery;
use crate::device::{Device, Memory, Stream};
use crate::memory::{Allocator, CachingAllocator, HostAllocator};
use crate::{Backend, Place, Result};

/// The resources of one place. Clones share them.
#[derive(Clone)]
pub struct DeviceContext {
    place: Place,
    cpu: CpuContext,
    device: Option<&'static Device>,
    stream: Option<Stream>,
    allows_tf32: bool,
}

impl DeviceContext {
    /// The host, with these threads and instructions.
    pub fn host(cpu: CpuContext) -> Self {
        Self::detached(Place::Cpu, cpu)
    }

    /// A place without its device. That is enough to see which registered kernels a program would get there.
    pub fn detached(place: Place, cpu: CpuContext) -> Self {
        Self { place, cpu, device: None, stream: None, allows_tf32: false }
    }

    /// The place.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The accelerator, unless this is the host.
    pub fn device(&self) -> Option<&'static Device> {
        self.device
    }

    /// The allocator of the place.
    pub fn allocator(&self) -> Arc<dyn Allocator> {
        self.device.map_or_else(|| HostAllocator::global() as _, |device| device.allocator() as _)
    }

    /// The threads and instructions for work on the host.
    pub fn cpu(&self) -> &CpuContext {
        &self.cpu
    }

    /// Where kernels queue their work. Without one they finish it before they return.
    pub fn stream(&self) -> Option<&Stream> {
        self.stream.as_ref()
    }

    /// The same place, with at most this many threads per kernel.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { cpu: CpuContext::new(self.cpu.isa(), threads), ..self }
    }

    /// Whether a GPU's libraries may round the factors of `float32` products to ten bits.
    pub fn allows_tf32(&self) -> bool {
        self.allows_tf32
    }

    /// The same place, with [`Self::allows_tf32`] set.
    pub fn with_tf32(self, allows_tf32: bool) -> Self {
        Self { allows_tf32, ..self }
    }

    /// The same place, queueing on this stream.
    pub fn with_stream(self, stream: Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }
}

/// The context of each place, made at first use. No device's library is loaded until one is asked for.
pub struct ContextPool {
    cpu: OnceLock<Result<CpuContext>>,
    discovery: OnceLock<Discovery>,
}

impl ContextPool {
    /// The pool of this process.
    pub fn global() -> &'static Self {
        static GLOBAL: ContextPool = ContextPool { cpu: OnceLock::new(), discovery: OnceLock::new() };
        &GLOBAL
    }

    fn discovery(&self) -> &Discovery {
        self.discovery.get_or_init(Discovery::search)
    }

    /// The places that can be used.
    pub fn places(&self) -> Vec<Place> {
        let devices = self.discovery().devices.iter().map(|device| device.place().clone());
        [Place::Cpu].into_iter().chain(devices).collect()
    }

    /// Why each other kind of accelerator, and each plugin that failed, offers no place.
    pub fn unavailable(&self) -> Vec<(String, String)> {
        [&self.discovery().absent[..], &self.discovery().failures].concat()
    }

    /// The context of a place. An absent place is an error, never a silent run on the CPU.
    pub fn get(&'static self, place: &Place) -> Result<DeviceContext> {
        let cpu = self.cpu.get_or_init(CpuContext::detect).clone()?;
        let device = if *place == Place::Cpu { None } else { Some(self.device(place)?) };
        Ok(DeviceContext { device, ..DeviceContext::detached(place.clone(), cpu) })
    }

    /// The cache of a place's memory. The host's has none.
    pub fn cache(&'static self, place: &Place) -> Result<Option<Arc<CachingAllocator>>> {
        Ok(match place {
            Place::Cpu => None,
            // Every GPU can reach it, so it need not start any but this rank's.
            Place::GpuPinned => Some(self.device(&"gpu".parse()?)?.allocator_of(Memory::Pinned)),
            _ => Some(self.device(place)?.allocator()),
        })
    }

    /// The allocator of a place's memory.
    pub fn allocator(&'static self, place: &Place) -> Result<Arc<dyn Allocator>> {
        Ok(self.cache(place)?.map_or_else(|| HostAllocator::global() as _, |cache| cache as _))
    }

    /// The calling thread's current device among those of the same kind as a place.
    pub fn current(&'static self, kind: &Place) -> Result<&'static Device> {
        let of_kind =
            || self.discovery().devices.iter().filter(|device| Backend::from(device.place()) == kind.into());
        let Some(first) = of_kind().next() else { return self.device(kind) };
        let index = first.driver().current()?;
        self.device(of_kind().find(|device| device.place().index() == Some(index)).unwrap_or(first).place())
    }

    /// The accelerator at a place, ready for use.
    pub fn device(&'static self, place: &Place) -> Result<&'static Device> {
        enforce!(
            place.is_accelerator(),
            InvalidArgument,
            "{place} is not an accelerator, and has no kernels, streams or events of its own"
        );
        let Discovery { devices, failures, absent } = self.discovery();
        if let Some(device) = devices.iter().find(|device| device.place() == place) {
            return device.start().map(|()| device);
        }
        let found: Vec<_> = self.places().iter().map(Place::to_string).collect();
        let error =
            error!(Unavailable, "there is no place {place}; the places found are: {}", found.join(", "));
        // A plugin that failed never told its device type, so any of them may be the one that is meant.
        let is_custom = matches!(place, Place::Custom(..));
        let is_meant =
            |kind: &str| if is_custom { kind == "custom" } else { place.to_string().starts_with(kind) };
        let causes =
            absent.iter().filter(|(kind, _)| is_meant(kind)).chain(failures.iter().filter(|_| is_custom));
        Err(causes.fold(error, |error, (what, why)| error.context(format!("{what}: {why}"))))
    }
}
