//! Softmax and layer normalisation over contiguous rows.

use std::sync::Arc;

use super::{F32, units, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{LayerNorm, Softmax};
use crate::{DenseTensor, DeviceContext, Result, shape};

register!(RowSoftmax, "rows", F32, rank(1));
register!(RowNorm, "rows", F32);

/// Softmax along the last axis, or its logarithm.
struct RowSoftmax {
    is_log: bool,
}

impl Prepare for RowSoftmax {
    type Op = Softmax;

    fn supports(op: &Softmax, context: &PrepareContext) -> Result<(), Decline> {
        let is_last =
            op.axis == -1 || context.inputs[0].rank().is_some_and(|rank| op.axis == rank as i64 - 1);
        require(is_last, "the axis is not the last")
    }

    fn prepare(op: &Softmax, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { is_log: op.log })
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
            let softmax = if self.is_log { ukernel::log_softmax } else { ukernel::softmax };
            softmax(cpu.isa(), source, row_len, out);
            Ok(())
        })
    }
}

/// Layer normalisation.
struct RowNorm(LayerNorm);

impl Prepare for RowNorm {
    type Op = LayerNorm;

    fn prepare(op: &LayerNorm, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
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
        let op = &self.0;
        let scale = if op.scale { Some(inputs[1].data::<f32>()?) } else { None };
        let shift = if op.shift { Some(inputs[1 + usize::from(op.scale)].data::<f32>()?) } else { None };
        let dims = inputs[0].dims();
        let row_len = dims[shape::axis(op.axis, dims.len())?..].iter().product();
        cpu.split(outputs[0].data_mut()?, row_len, 2 * MOVE_COST, |rows, out| {
            let source = x.map(|x| units(x, rows, row_len));
            ukernel::layer_norm(cpu.isa(), source, row_len, [scale, shift], op.epsilon, out);
            Ok(())
        })
    }
}
