//! What a kernel runs on.

use std::sync::{Arc, OnceLock};

use crate::cpu::CpuContext;
use crate::memory::{Allocator, HostAllocator};
use crate::{Place, Result};

/// The resources of one place. Clones share them.
#[derive(Clone)]
pub struct DeviceContext {
    place: Place,
    allocator: Arc<dyn Allocator>,
    cpu: CpuContext,
}

impl DeviceContext {
    /// The host, with these threads and instructions.
    pub fn host(cpu: CpuContext) -> Self {
        Self { place: Place::Cpu, allocator: HostAllocator::global(), cpu }
    }

    /// The place.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The allocator of the place.
    pub fn allocator(&self) -> Arc<dyn Allocator> {
        self.allocator.clone()
    }

    /// The threads and instructions for work on the host.
    pub fn cpu(&self) -> &CpuContext {
        &self.cpu
    }

    /// The same place, with at most this many threads per kernel.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { cpu: CpuContext::new(self.cpu.isa(), threads), ..self }
    }
}

/// The context of each place, made at first use.
pub struct ContextPool {
    cpu: OnceLock<Result<DeviceContext>>,
}

impl ContextPool {
    /// The pool of this process.
    pub fn global() -> &'static Self {
        static GLOBAL: ContextPool = ContextPool { cpu: OnceLock::new() };
        &GLOBAL
    }

    /// The places that can be used.
    pub fn places(&self) -> Vec<Place> {
        vec![Place::Cpu]
    }

    /// Why each kind of accelerator offers no place.
    pub fn unavailable(&self) -> Vec<(String, String)> {
        ["gpu", "xpu", "custom"].map(|kind| (kind.into(), "this build has no such backend".into())).into()
    }

    /// The context of a place. An absent place is an error, never a silent run on the CPU.
    pub fn get(&self, place: &Place) -> Result<DeviceContext> {
        if *place != Place::Cpu {
            let found: Vec<_> = self.places().iter().map(Place::to_string).collect();
            bail!(Unavailable, "there is no place {place}; the places found are: {}", found.join(", "));
        }
        self.cpu.get_or_init(|| CpuContext::detect().map(DeviceContext::host)).clone()
    }
}
