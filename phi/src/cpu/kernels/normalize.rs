//! Softmax and layer normalisation over contiguous rows.

use std::sync::Arc;

use super::{F32, units, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{LayerNorm, Softmax};
use crate::{DenseTensor, DeviceContext, Result};

register!(RowSoftmax, "rows", F32);
register!(RowNorm, "rows", F32);

/// Softmax along the last axis.
struct RowSoftmax;

impl Prepare for RowSoftmax {
    type Op = Softmax;

    fn supports(op: &Softmax, context: &PrepareContext) -> Result<(), Decline> {
        require(!op.log, "it is the logarithm")?;
        let is_last =
            op.axis == -1 || context.inputs[0].rank().is_some_and(|rank| op.axis == rank as i64 - 1);
        require(is_last, "the axis is not the last")
    }

    fn prepare(_: &Softmax, _: &PrepareContext) -> Result<Self, Decline> {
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
        let cpu = context.cpu();
        let x = unless_overwritten(inputs[0])?;
        let row_len = inputs[0].dims().last().copied().unwrap_or(1);
        cpu.split(outputs[0].data_mut()?, row_len, 4 * MOVE_COST, |rows, out| {
            let source = x.map(|x| units(x, rows, row_len));
            ukernel::softmax(cpu.isa(), source, row_len, out);
            Ok(())
        })
    }
}

/// Layer normalisation with a scale and a shift.
struct RowNorm {
    epsilon: f32,
}

impl Prepare for RowNorm {
    type Op = LayerNorm;

    fn supports(op: &LayerNorm, _: &PrepareContext) -> Result<(), Decline> {
        require(op.scale && op.shift, "it lacks a scale or a shift")
    }

    fn prepare(op: &LayerNorm, _: &PrepareContext) -> Result<Self, Decline> {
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
        let cpu = context.cpu();
        let x = unless_overwritten(inputs[0])?;
        let scale = inputs[1].data::<f32>()?;
        let shift = inputs[2].data::<f32>()?;
        let row_len = scale.len();
        cpu.split(outputs[0].data_mut()?, row_len, 2 * MOVE_COST, |rows, out| {
            let source = x.map(|x| units(x, rows, row_len));
            ukernel::layer_norm(cpu.isa(), source, [scale, shift], self.epsilon, out);
            Ok(())
        })
    }
}
