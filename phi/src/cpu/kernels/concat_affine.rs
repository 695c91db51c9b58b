//! Scaling, shifting and activating the parts of a concatenation, on their way to their places in the result.

use std::sync::Arc;

use ukernel::{Activation, ChannelMap, Matrix, MatrixMut};

use super::division::pieces;
use super::{F32, units, unless_overwritten, vector_form};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{ConcatAffine, Unary};
use crate::{DenseTensor, DeviceContext, Result};

register!(Parts, "rows", F32);

/// The elements of the result that all parts take turns on. They stay in the cache, so the result is passed once.
const BAND_LEN: usize = 6 << 10;

struct Parts {
    /// The lowest result, which is how a ReLU is applied.
    floor: f32,
    /// Any other activation, which takes a pass of its own over each band.
    activation: Option<Activation>,
}

impl Prepare for Parts {
    type Op = ConcatAffine;

    fn supports(op: &ConcatAffine, context: &PrepareContext) -> Result<(), Decline> {
        Self::prepare(op, context)?;
        Ok(())
    }

    fn prepare(op: &ConcatAffine, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(match op.activation {
            None => Self { floor: f32::NEG_INFINITY, activation: None },
            Some(Unary::Relu) => Self { floor: 0.0, activation: None },
            Some(other) => {
                let activation = vector_form(other).ok_or("the activation has no vector form")?;
                Self { floor: f32::NEG_INFINITY, activation: Some(activation) }
            }
        })
    }
}

impl Kernel for Parts {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    /// Only a part that is the whole has the extents of the result.
    fn may_overwrite(&self, operand: usize) -> bool {
        operand >= ConcatAffine::FIRST_PART
    }
}

impl Launch for Parts {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let factors = inputs[0].data::<f32>()?;
        let addends = inputs[1].data::<f32>()?;
        let channels = factors.len();
        let band_rows = BAND_LEN.div_ceil(channels);
        cpu.split(outputs[0].data_mut()?, channels, 2 * MOVE_COST, |rows, out| {
            for (band, out) in pieces(rows, band_rows).zip(out.chunks_mut(band_rows * channels)) {
                let mut whole = MatrixMut::new(out, channels);
                let mut start = 0;
                for part in inputs[ConcatAffine::FIRST_PART..].iter().filter(|part| part.numel() > 0) {
                    let width = part.dims()[part.dims().len() - 1];
                    let own = start..start + width;
                    let source = unless_overwritten(part)?;
                    let source = source.map(|source| Matrix::new(units(source, band.clone(), width), width));
                    let map = ChannelMap {
                        factors: &factors[own.clone()],
                        addends: Some(&addends[own.clone()]),
                        floor: self.floor,
                    };
                    ukernel::map_channels(cpu.isa(), map, source, whole.block(0..band.len(), own));
                    start += width;
                }
                if let Some(activation) = self.activation {
                    ukernel::map(cpu.isa(), activation, None, None, out);
                }
            }
            Ok(())
        })
    }
}
