//! Adding an enlarged image without making it.

use ukernel::Matrix;

use super::{dims4, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::ops::{AddEnlarged, Op};
use crate::registry::{Decline, Kernel, Prepare, Site};
use crate::{DenseTensor, DeviceContext, Result};

register!(InOnePass, "lines");

struct InOnePass(AddEnlarged);

impl Prepare for InOnePass {
    type Op = AddEnlarged;

    fn prepare(op: &AddEnlarged, _: &Site) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for InOnePass {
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
            return self.0.reference(inputs, outputs);
        }
        let (x, y) = (unless_overwritten(inputs[0], &outputs[0])?, inputs[1].data::<f32>()?);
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

    fn may_overwrite(&self, operand: usize) -> bool {
        operand == 0
    }
}
