//! The kernels that are registered once, for every backend and element type.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Communicate, Op, Print, Side, SyncCalcStream, Transfer};
use crate::registry::KernelDef;
use crate::{Backend, DType, DenseTensor, DeviceContext, Place, Result};

inventory::submit! { KernelDef::new::<Move>("copy", Backend::Any, DType::ALL) }
inventory::submit! { KernelDef::new::<Synchronize>("wait", Backend::Any, DType::ALL) }
inventory::submit! { KernelDef::new::<Printer>("print", Backend::Any, DType::ALL) }
inventory::submit! { KernelDef::new::<Collect>("communicator", Backend::Any, DType::ALL) }

/// Copies each operand to the host or to the device, unless it is there already.
struct Move {
    to: Side,
}

impl Prepare for Move {
    type Op = Transfer;

    fn prepare(op: &Transfer, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { to: op.to })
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
        let place = if self.to == Side::Host { &Place::Cpu } else { context.place() };
        for (input, output) in inputs.iter().zip(outputs) {
            *output = input.at(place, context.stream())?;
        }
        Ok(())
    }
}

/// Makes the host wait for the step's stream.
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
        if let Some(stream) = context.stream() {
            stream.synchronize()?;
        }
        Ok(())
    }
}

/// Prints its operand, and counts the calls for an operator that prints only the first few.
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
        if let Some(limit) = self.op.first_calls
            && self.calls.fetch_add(1, Relaxed) >= limit
        {
            return Ok(());
        }
        self.op.reference(inputs, outputs)
    }
}

/// Runs a collective on the host, or queues it on the device's communicator.
struct Collect {
    op: Communicate,
}

impl Prepare for Collect {
    type Op = Communicate;

    fn prepare(op: &Communicate, context: &PrepareContext) -> Result<Self, Decline> {
        require(
            context.device.device().is_none_or(|device| device.driver().has_communicator()),
            "the device has no collectives",
        )?;
        Ok(Self { op: op.clone() })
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
        self.op.launch(inputs[0], &mut outputs[0], context.stream())
    }
}
