//! Quantisation as Paddle simulates it: to whole steps of a scale, and back.

use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::floats;
use crate::ops::{Binary, Op, PerResult, Rounding, Shapes, evaluate};
use crate::{DType, DenseTensor, Fact, Result, Scalar};

/// Rounds to one of `levels` steps on each side of zero. Operands: the tensor, and the size of the last step,
/// which broadcasts.
///
/// An error of one bit can move a value by a whole step, so this rounds in `f32` exactly as Paddle does, and is
/// one operator that no pass takes apart.
#[derive(Clone, Debug)]
pub struct Quantize {
    /// The number of steps above zero, such as 127 for eight bits.
    pub levels: f32,
    /// Whether ties go to the even step, and there is one more step below zero.
    pub ties_to_even: bool,
    /// Whether the result is in the operand's units, instead of in steps.
    pub restores: bool,
}

compare_attributes!(Quantize: Self { levels as bits, ties_to_even, restores });

/// With more steps than this, `f32` could not tell a tie.
const MAX_FIXED_LEVELS: f32 = (1 << 20) as f32;

impl Quantize {
    /// The same rounding as a rule that has the scale in it, unless the scale or the levels are out of the ordinary.
    pub fn rounding(&self, scale: f32) -> Option<Rounding> {
        let factor = self.factor(scale);
        let has_whole_levels = (1.0..=MAX_FIXED_LEVELS).contains(&self.levels) && self.levels.fract() == 0.0;
        if !(has_whole_levels && scale >= 0.0 && factor.is_normal()) {
            return None;
        }
        let in_steps = Self { restores: false, ..*self };
        let min = in_steps.eval(f32::NEG_INFINITY, scale);
        let max = in_steps.eval(f32::INFINITY, scale);
        Some(Rounding { factor, min, max, ties_to_even: self.ties_to_even })
    }

    /// The number of steps in one unit of the operand.
    #[inline]
    fn factor(&self, scale: f32) -> f32 {
        // Paddle keeps a scale of zero from dividing in just this way.
        let divisor = if scale <= 1e-30 { scale + 1e-6 } else { scale };
        self.levels * divisor.recip()
    }

    #[inline]
    pub(crate) fn eval(&self, x: f32, scale: f32) -> f32 {
        let factor = self.factor(scale);
        let step = if self.ties_to_even {
            (factor * x).round_ties_even().max(-self.levels - 1.0).min(self.levels)
        } else {
            (factor * x.max(-scale).min(scale)).round()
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
        let mut walk = Binary::walk(inputs, outputs[0].dims());
        let (run_len, [x_stride, scale_stride]) = walk.pop();
        let runs = outputs[0].data_mut::<f32>()?.chunks_exact_mut(run_len);
        let all_x = inputs[0].data::<f32>()?;
        let all_scales = inputs[1].data::<f32>()?;
        for (run, [x_offset, scale_offset]) in runs.zip(walk.offsets(0)) {
            let x = &all_x[x_offset as usize..];
            let scales = &all_scales[scale_offset as usize..];
            if x_stride == 1 && scale_stride == 0 {
                // This is the usual case, in a loop that the compiler vectorises.
                for (y, &x) in run.iter_mut().zip(x) {
                    *y = self.eval(x, scales[0]);
                }
            } else {
                for (index, y) in run.iter_mut().enumerate() {
                    *y = self.eval(x[index * x_stride as usize], scales[index * scale_stride as usize]);
                }
            }
        }
        Ok(())
    }
}

/// `steps * scale / levels`. Operands: the steps, of any real type, and the scale, which broadcasts.
///
/// Constant folding keeps it, so that quantised weights are still integers when a precision is chosen for them.
#[derive(Clone, Debug)]
pub struct Dequantize {
    /// The number of steps that the scale stands for.
    pub levels: f64,
}

compare_attributes!(Dequantize: Self { levels as bits });

impl Op for Dequantize {
    fn name(&self) -> &'static str {
        "dequantize"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, &inputs[1..])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        Binary::Multiply.shapes(inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let scale = inputs[1];
        let steps = inputs[0].cast(scale.dtype())?;
        let levels = DenseTensor::from_scalars(scale.dtype(), &[], [Scalar::Float(self.levels)])?;
        let scaled = evaluate(&Binary::Multiply, &[&steps, scale])?;
        Binary::Divide.reference(&[&scaled, &levels], outputs)
    }

    fn survives_folding(&self) -> bool {
        true
    }
}
