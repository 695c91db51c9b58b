//! The layer norm of a sum, a few rows at a time, so that the sum never leaves the first-level cache.

use std::sync::Arc;

use ukernel::{Arithmetic, Isa, Source};

use super::{F32, unless_overwritten};
use crate::cpu::MOVE_COST;
use crate::cpu::split::segments;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{AddLayerNorm, Binary};
use crate::strided::Walk;
use crate::{DenseTensor, DeviceContext, Result, shape};

register!(AddNorm, "rows", F32);

/// The elements that are summed before they are normalised.
const BAND_LEN: usize = 2 << 10;

struct AddNorm(AddLayerNorm);

impl Prepare for AddNorm {
    type Op = AddLayerNorm;

    fn prepare(op: &AddLayerNorm, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for AddNorm {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let AddLayerNorm(norm) = &self.0;
        let dims = context.outputs[0].dims();
        let row_len = dims[shape::axis(norm.axis, dims.len())?..].iter().product();
        let mut runs = Binary::walk(&context.inputs[..2], dims);
        let (run_len, steps) = runs.pop();
        Ok(Arc::new(AddNormLaunch { kernel: self, row_len, runs, run_len, steps }))
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        operand < 2
    }
}

/// An [`AddNorm`] for terms of given extents.
struct AddNormLaunch {
    kernel: Arc<AddNorm>,
    /// The elements that are normalised together.
    row_len: usize,
    /// Where each run of the sum starts in each term. Unless a term broadcasts, the whole sum is one run.
    runs: Walk<2>,
    run_len: usize,
    /// The distance between the elements of a run in each term, which is 0 or 1.
    steps: [isize; 2],
}

impl Launch for AddNormLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let AddLayerNorm(norm) = &self.kernel.0;
        let terms = [unless_overwritten(inputs[0])?, unless_overwritten(inputs[1])?];
        let scale = if norm.scale { Some(inputs[2].data::<f32>()?) } else { None };
        let shift = if norm.shift { Some(inputs[inputs.len() - 1].data::<f32>()?) } else { None };
        let band_len = BAND_LEN.next_multiple_of(self.row_len);
        cpu.split(outputs[0].data_mut()?, self.row_len, 3 * MOVE_COST, |rows, out| {
            for (index, band) in out.chunks_mut(band_len).enumerate() {
                self.add(cpu.isa(), terms, rows.start * self.row_len + index * band_len, band);
                ukernel::layer_norm(cpu.isa(), None, self.row_len, [scale, shift], norm.epsilon, band);
            }
            Ok(())
        })
    }
}

impl AddNormLaunch {
    /// Fills `out` with the elements of the sum from `first` on. A term that is absent is in `out`.
    fn add(&self, isa: Isa, terms: [Option<&[f32]>; 2], first: usize, mut out: &mut [f32]) {
        for segment in segments(first..first + out.len(), self.run_len) {
            let (own, rest) = out.split_at_mut(segment.within.len());
            let run_starts = self.runs.at(segment.index);
            let source = |term: usize| {
                let Some(data) = terms[term] else { return Source::Output };
                let step = self.steps[term] as usize;
                Source::Strided(&data[run_starts[term] as usize + segment.within.start * step..], [0, step])
            };
            ukernel::binary(isa, Arithmetic::Add, [source(0), source(1)], own.len(), own);
            out = rest;
        }
    }
}
