//! The kernels that are registered once, for every backend and element type.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::device::Stream;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Communicate, Op, Print, Side, SyncCalcStream, Transfer};
use crate::registry::KernelDef;
use crate::{Backend, DType, DenseTensor, DeviceContext, Place, Result};

inventory::submit! { KernelDef::new::<Move>("copy", Backend::Any, DType::ALL) }
inventory::submit! { KernelDef::new::<Synchronize>("wait", Backend::Any, DType::ALL) }
inventory::submit! { KernelDef::new::<Printer>("print", Backend::Any, DType::ALL) }
inventory::submit! { KernelDef::new::<Collect>("communicator", Backend::Any, DType::ALL) }

struct Move(Side);

impl Prepare for Move {
    type Op = Transfer;

    fn prepare(op: &Transfer, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.to))
    }
}

impl Kernel for Move {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn allocates_results(&self) -> bool {
        true
    }
}

impl Launch for Move {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let place = if self.0 == Side::Host { &Place::Cpu } else { context.place() };
        for (input, output) in inputs.iter().zip(outputs) {
            *output = input.at(place, context.stream())?;
        }
        Ok(())
    }
}

struct Synchronize;

impl Prepare for Synchronize {
    type Op = SyncCalcStream;

    fn prepare(_: &SyncCalcStream, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self)
    }
}

impl Kernel for Synchronize {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Synchronize {
    fn run(&self, context: &DeviceContext, _: &[&DenseTensor], _: &mut [DenseTensor]) -> Result<()> {
        context.stream().map_or(Ok(()), Stream::synchronize)
    }
}

struct Printer {
    op: Print,
    calls: AtomicUsize,
}

impl Prepare for Printer {
    type Op = Print;

    fn prepare(op: &Print, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { op: op.clone(), calls: 0.into() })
    }
}

impl Kernel for Printer {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Printer {
    fn run(&self, _: &DeviceContext, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let is_silent = self.op.first_calls.is_some_and(|limit| self.calls.fetch_add(1, Relaxed) >= limit);
        if is_silent { Ok(()) } else { self.op.reference(inputs, outputs) }
    }
}

struct Collect(Communicate);

impl Prepare for Collect {
    type Op = Communicate;

    fn prepare(op: &Communicate, context: &PrepareContext) -> Result<Self, Decline> {
        require(
            context.device.device().is_none_or(|device| device.driver().has_communicator()),
            "the device has no collectives",
        )?;
        Ok(Self(op.clone()))
    }
}

impl Kernel for Collect {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Collect {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        self.0.launch(inputs[0], &mut outputs[0], context.stream())
    }
}
