//! Softmax and layer normalisation over contiguous rows.

use std::sync::Arc;

use super::F32;
use super::{units, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{LayerNorm, Softmax};
use crate::{DenseTensor, DeviceContext, Result};

register!(RowSoftmax, "rows", F32);
register!(RowNorm, "rows", F32);

struct RowSoftmax;

impl Prepare for RowSoftmax {
    type Op = Softmax;

    fn prepare(op: &Softmax, context: &PrepareContext) -> Result<Self, Decline> {
        require(!op.log, "it is the logarithm")?;
        let is_last =
            op.axis == -1 || context.inputs[0].rank().is_some_and(|rank| op.axis == rank as i64 - 1);
        require(is_last, "the axis is not the last")?;
        Ok(Self)
    }
}

impl Kernel for RowSoftmax {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn may_overwrite(&self, _: usize) -> bool {
        true
    }
}

impl Launch for RowSoftmax {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, source) = (context.cpu(), unless_overwritten(inputs[0])?);
        let len = inputs[0].dims().last().copied().unwrap_or(1);
        cpu.split(outputs[0].data_mut()?, len, 4 * MOVE_COST, |rows, out| {
            ukernel::softmax(cpu.isa(), source.map(|source| units(source, rows, len)), len, out);
            Ok(())
        })
    }
}

struct RowNorm {
    epsilon: f32,
}

impl Prepare for RowNorm {
    type Op = LayerNorm;

    fn prepare(op: &LayerNorm, _: &PrepareContext) -> Result<Self, Decline> {
        require(op.scale && op.shift, "it lacks a scale or a shift")?;
        Ok(Self { epsilon: op.epsilon })
    }
}

impl Kernel for RowNorm {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        operand == 0
    }
}

impl Launch for RowNorm {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, source) = (context.cpu(), unless_overwritten(inputs[0])?);
        let (parameters, len) = ([inputs[1].data()?, inputs[2].data()?], inputs[1].numel());
        cpu.split(outputs[0].data_mut()?, len, 2 * MOVE_COST, |rows, out| {
            ukernel::layer_norm(
                cpu.isa(),
                source.map(|source| units(source, rows, len)),
                parameters,
                self.epsilon,
                out,
            );
            Ok(())
        })
    }
}
