//! Simulated quantisation.

use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::floats;
use crate::ops::{Binary, Op, PerResult, Shapes};
use crate::{DType, DenseTensor, Fact, Result};

/// Rounds to one of `levels` steps on each side of zero. Operands: the tensor, and the size of the last step,
/// which broadcasts.
///
/// An error of one bit can move a value by a whole step, so this rounds in `f32` exactly as Paddle does, and is
/// one operator that no pass takes apart.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Quantize {
    pub levels: f32,
    /// Ties go to the even step, and there is one more step below zero.
    pub ties_to_even: bool,
    /// Whether the result is in the operand's units, instead of in steps.
    pub restores: bool,
}

compare_attributes!(Quantize: Self { levels as bits, ties_to_even, restores });

impl Quantize {
    #[inline]
    pub(crate) fn eval(&self, x: f32, scale: f32) -> f32 {
        let factor = self.levels * if scale <= 1e-30 { scale + 1e-6 } else { scale }.recip();
        let step = match self.ties_to_even {
            true => (factor * x).round_ties_even().max(-self.levels - 1.0).min(self.levels),
            false => (factor * x.max(-scale).min(scale)).round(),
        };
        if x.is_nan() {
            x
        } else if self.restores {
            step * scale / self.levels
        } else {
            step
        }
    }
}

impl Op for Quantize {
    fn name(&self) -> &'static str {
        "quantize"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        enforce_eq!(inputs[0], DType::F32, Unimplemented, "the quantised tensor has the wrong type");
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        Binary::Add.shapes(inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (mut walk, x, scales) =
            (Binary::walk(inputs, outputs[0].dims()), inputs[0].data::<f32>()?, inputs[1].data::<f32>()?);
        let (len, steps) = walk.pop();
        for (run, [i, j]) in outputs[0].data_mut::<f32>()?.chunks_exact_mut(len).zip(walk.offsets(0)) {
            let (x, scales) = (&x[i as usize..], &scales[j as usize..]);
            match steps.map(|step| step as usize) {
                [1, 0] => run.iter_mut().zip(x).for_each(|(y, &x)| *y = self.eval(x, scales[0])),
                [a, b] => {
                    run.iter_mut().enumerate().for_each(|(k, y)| *y = self.eval(x[k * a], scales[k * b]))
                }
            }
        }
        Ok(())
    }
}
