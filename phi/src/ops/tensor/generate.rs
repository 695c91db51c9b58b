//! Tensors that are made from a few numbers.

use std::hash::{BuildHasher, RandomState};

use rand_mt::Mt64;
use smallvec::smallvec;

use crate::ops::rules::one;
use crate::ops::wide::fill;
use crate::ops::{Expand, Op, PerResult, Role, Shapes};
use crate::{DType, DenseTensor, Fact, Result, Scalar};

/// Python's `range`, for floats too. Operands: the start, the end and the step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Range;

impl Op for Range {
    fn name(&self) -> &'static str {
        "arange"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        crate::ops::rules::reals(&crate::ops::Binary::Add, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let len = match [inputs[0].scalar()?, inputs[1].scalar()?, inputs[2].scalar()?] {
            [_, _, Some(step)] if step.to_f64() == 0.0 => bail!(InvalidArgument, "a range has step 0"),
            [Some(Scalar::Int(start)), Some(Scalar::Int(end)), Some(Scalar::Int(step))] => {
                let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
                (distance.max(0) as u128).div_ceil(step.unsigned_abs().into()) as usize
            }
            [Some(start), Some(end), Some(step)] => {
                let [start, end, step] = [start, end, step].map(Scalar::to_f64);
                // Paddle counts in the elements' own type.
                let is_narrow = inputs[0].dtype == DType::F32;
                let steps = if is_narrow {
                    ((end - start) as f32 / step as f32).into()
                } else {
                    (end - start) / step
                };
                enforce!(
                    steps.is_finite(),
                    InvalidArgument,
                    "a range from {start} to {end} by {step} has no end"
                );
                steps.ceil() as usize
            }
            _ => return one(&[None][..]),
        };
        one(&[Some(len)][..])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let [start, step] = [0, 2].map(|operand| inputs[operand].scalars().map(|mut all| all.next()));
        let (start, step) = start?.zip(step?).unwrap_or((Scalar::Int(0), Scalar::Int(0)));
        let element = |index: i64| match (start, step) {
            (Scalar::Int(start), Scalar::Int(step)) => {
                Scalar::Int(start.wrapping_add(step.wrapping_mul(index)))
            }
            _ => Scalar::Float(start.to_f64() + step.to_f64() * index as f64),
        };
        DenseTensor::from_scalars(outputs[0].dtype(), outputs[0].dims(), (0..).map(element))?
            .cast_into(&mut outputs[0])
    }

    fn role(&self, _: usize) -> Role {
        Role::Attribute
    }
}

/// Uniform numbers from 0 to 1, or standard normal ones, in the shape that its operand gives.
///
/// With a seed they are Paddle's numbers, the same in every call. Without one they are new each time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Random {
    pub is_normal: bool,
    pub seed: Option<i64>,
    /// `float32` or `float64`.
    pub dtype: DType,
}

impl Op for Random {
    fn name(&self) -> &'static str {
        if self.is_normal { "gaussian" } else { "uniform" }
    }

    fn dtypes(&self, _: &[DType]) -> Result<PerResult<DType>> {
        Ok(smallvec![self.dtype])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        Expand.shapes(&[&Fact::new(self.dtype, []), inputs[0]])
    }

    fn reference(&self, _: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let mut generator = Mt64::new(
            self.seed.map_or_else(|| RandomState::new().hash_one(std::process::id()), |seed| seed as u64),
        );
        let below_one = if self.dtype == DType::F32 { 1_f32.next_down().into() } else { 1_f64.next_down() };
        let mut uniform = move || (generator.next_u64() as f64 / 2_f64.powi(64)).min(below_one);
        if !self.is_normal {
            return fill(&mut outputs[0], std::iter::repeat_with(uniform));
        }
        // Marsaglia's polar method, in the order of the C++ library that Paddle uses.
        let points = std::iter::repeat_with(|| [(); 2].map(|()| 2.0 * uniform() - 1.0));
        let pairs =
            points.map(|[x, y]| (x * x + y * y, [y, x])).filter(|&(square, _)| square > 0.0 && square <= 1.0);
        fill(
            &mut outputs[0],
            pairs.flat_map(|(square, pair)| pair.map(|value| value * (-2.0 * square.ln() / square).sqrt())),
        )
    }

    fn role(&self, _: usize) -> Role {
        Role::Attribute
    }

    fn has_effects(&self) -> bool {
        true
    }
}
