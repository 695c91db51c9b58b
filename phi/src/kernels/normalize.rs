//! Softmax and layer normalisation over contiguous rows.

use super::{units, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::ops::{LayerNorm, Softmax};
use crate::registry::{Decline, Kernel, Prepare, Site, require};
use crate::{DenseTensor, DeviceContext, Result};

register!(RowSoftmax, "rows");
register!(RowNorm, "rows");

struct RowSoftmax;

impl Prepare for RowSoftmax {
    type Op = Softmax;

    fn prepare(op: &Softmax, site: &Site) -> Result<Self, Decline> {
        require(!op.log, "it is the logarithm")?;
        let is_last = op.axis == -1 || site.inputs[0].rank().is_some_and(|rank| op.axis == rank as i64 - 1);
        require(is_last, "the axis is not the last")?;
        Ok(Self)
    }
}

impl Kernel for RowSoftmax {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, source) = (context.cpu(), unless_overwritten(inputs[0], &outputs[0])?);
        let len = inputs[0].dims().last().copied().unwrap_or(1);
        cpu.split(outputs[0].data_mut()?, len, 4 * MOVE_COST, |rows, out| {
            ukernel::softmax(cpu.isa(), source.map(|source| units(source, rows, len)), len, out);
            Ok(())
        })
    }

    fn may_overwrite(&self, _: usize) -> bool {
        true
    }
}

struct RowNorm {
    epsilon: f32,
}

impl Prepare for RowNorm {
    type Op = LayerNorm;

    fn prepare(op: &LayerNorm, _: &Site) -> Result<Self, Decline> {
        require(op.scale && op.shift, "it lacks a scale or a shift")?;
        Ok(Self { epsilon: op.epsilon })
    }
}

impl Kernel for RowNorm {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, source) = (context.cpu(), unless_overwritten(inputs[0], &outputs[0])?);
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

    fn may_overwrite(&self, operand: usize) -> bool {
        operand == 0
    }
}
