//! Sums of taps, a line at a time so that it stays in the cache for all the operands.

use super::dims4;
use super::strip::images;
use crate::cpu::MOVE_COST;
use crate::ops::SumTaps;
use crate::registry::{Decline, Kernel, Prepare, Site};
use crate::{DenseTensor, DeviceContext, Result};

register!(ByLine, "lines");

struct ByLine(SumTaps);

impl Prepare for ByLine {
    type Op = SumTaps;

    fn prepare(op: &SumTaps, _: &Site) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for ByLine {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, [_, height, width, channels]) = (context.cpu(), dims4(outputs[0].dims()));
        cpu.split(outputs[0].data_mut()?, width * channels, MOVE_COST * inputs.len(), |lines, out| {
            for (line, out) in lines.zip(out.chunks_exact_mut(width * channels)) {
                out.fill(0.0);
                for (taps, &scale) in inputs[1..].iter().zip(&self.0.scales) {
                    ukernel::add_taps(
                        cpu.isa(),
                        images(taps.data()?, taps.dims())(line / height),
                        scale,
                        line % height,
                        out,
                    );
                }
            }
            Ok(())
        })
    }
}
