//! Adding an enlarged image to another, without making the enlarged one.

use std::sync::Arc;

use ukernel::Matrix;

use super::{F32, dims4, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Op, UpsampleAdd};
use crate::{DenseTensor, DeviceContext, Result};

register!(UpsampleAddKernel, "lines", F32);

struct UpsampleAddKernel(UpsampleAdd);

impl Prepare for UpsampleAddKernel {
    type Op = UpsampleAdd;

    fn prepare(op: &UpsampleAdd, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for UpsampleAddKernel {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let scale = self.0.scale;
        let inputs = context.inputs;
        let [batch, height, width, channels] = dims4(context.outputs[0].dims());
        let has_plain_extents = inputs[0].dims() == [batch, height, width, channels]
            && inputs[1].dims() == [batch, height / scale, width / scale, channels]
            && inputs.get(2).is_none_or(|gate| gate.dims() == [batch, 1, 1, channels]);
        if has_plain_extents {
            Ok(Arc::new(InOnePass { scale }))
        } else {
            Ok(Arc::new(Broadcasting(self.0.clone())))
        }
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        operand == 0
    }
}

/// The usual case, in which no operand broadcasts but the gates across their image.
struct InOnePass {
    scale: usize,
}

impl Launch for InOnePass {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let large = unless_overwritten(inputs[0])?;
        let small = inputs[1].data::<f32>()?;
        let gates = inputs.get(2).map(|gates| gates.data::<f32>()).transpose()?;
        let [_, height, width, channels] = dims4(outputs[0].dims());
        let row_len = width * channels;
        let small_row_len = row_len / self.scale;
        // Rows are counted through the whole batch. The scale divides the height, so `row / scale` counts likewise.
        cpu.split(outputs[0].data_mut()?, row_len, 2 * MOVE_COST, |rows, out| {
            for (row, out) in rows.zip(out.chunks_exact_mut(row_len)) {
                let large_row = large.map(|large| &large[row * row_len..][..row_len]);
                let gate = gates.map(|gates| &gates[row / height * channels..][..channels]);
                let small_row = &small[row / self.scale * small_row_len..][..small_row_len];
                ukernel::add_enlarged(cpu.isa(), large_row, gate, Matrix::new(small_row, channels), out);
            }
            Ok(())
        })
    }
}

/// Any other case, which is left to the reference kernel.
struct Broadcasting(UpsampleAdd);

impl Launch for Broadcasting {
    fn run(&self, _: &DeviceContext, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        if inputs[0].has_data() {
            return self.0.reference(inputs, outputs);
        }
        // The reference kernel cannot work in place.
        let overwritten = outputs[0].deep_copy()?;
        let mut operands = inputs.to_vec();
        operands[0] = &overwritten;
        self.0.reference(&operands, outputs)
    }
}
