//! Adding an enlarged image without making it.

use std::sync::Arc;

use ukernel::Matrix;

use super::F32;
use super::{dims4, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Op, UpsampleAdd};
use crate::{DenseTensor, DeviceContext, Result};

register!(InOnePass, "lines", F32);

struct InOnePass(UpsampleAdd);

impl Prepare for InOnePass {
    type Op = UpsampleAdd;

    fn prepare(op: &UpsampleAdd, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for InOnePass {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        operand == 0
    }
}

impl Launch for InOnePass {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, scale, dims @ [batch, height, width, channels]) =
            (context.cpu(), self.0.scale, dims4(outputs[0].dims()));
        let is_plain = inputs[0].dims() == dims
            && inputs[1].dims() == [batch, height / scale, width / scale, channels]
            && inputs.get(2).is_none_or(|gate| gate.dims() == [batch, 1, 1, channels]);
        if !is_plain {
            let mut operands = inputs.to_vec();
            let overwritten;
            if !inputs[0].has_data() {
                overwritten = outputs[0].deep_copy()?;
                operands[0] = &overwritten;
            }
            return self.0.reference(&operands, outputs);
        }
        let (x, y) = (unless_overwritten(inputs[0])?, inputs[1].data::<f32>()?);
        let (gates, len) = (inputs.get(2).map(|gate| gate.data::<f32>()).transpose()?, width * channels);
        cpu.split(outputs[0].data_mut()?, len, 2 * MOVE_COST, |lines, out| {
            for (line, out) in lines.zip(out.chunks_exact_mut(len)) {
                let gate = gates.map(|gates| &gates[line / height * channels..][..channels]);
                let small = Matrix::new(&y[line / scale * (len / scale)..][..len / scale], channels);
                ukernel::add_enlarged(cpu.isa(), x.map(|x| &x[line * len..][..len]), gate, small, out);
            }
            Ok(())
        })
    }
}
