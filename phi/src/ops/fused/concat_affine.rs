//! A batch norm and its activation that read the parts of a concatenation where they lie.

use crate::ops::rules::{floats, one};
use crate::ops::{Binary, Concat, Op, PerResult, Shapes, Unary, evaluate};
use crate::shape::unify;
use crate::{DType, DenseTensor, Fact, Result};

/// `activation(concat(parts) * factors + addends)`, all along the last axis.
///
/// Operands: the factors and the addends, with one element for each channel of the result, and then the parts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConcatAffine {
    /// The function that is applied last. It must be [fusable](Unary::is_fusable).
    pub activation: Option<Unary>,
}

impl ConcatAffine {
    /// The position of the first part among the operands.
    pub const FIRST_PART: usize = 2;
}

impl Op for ConcatAffine {
    fn name(&self) -> &'static str {
        "concat_affine"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (coefficients, parts) = inputs.split_at(Self::FIRST_PART);
        let mut shape = Concat { axis: -1 }.shapes(parts)?.swap_remove(0);
        let channel_axis = shape.len() - 1;
        for coefficient in coefficients {
            let len = coefficient.with_rank(1, "the coefficients")?[0];
            shape[channel_axis] =
                unify(shape[channel_axis], len, "the channels do not fit the coefficients")?;
        }
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let mut value = evaluate(&Concat { axis: -1 }, &inputs[Self::FIRST_PART..])?;
        value = evaluate(&Binary::Multiply, &[&value, inputs[0]])?;
        value = evaluate(&Binary::Add, &[&value, inputs[1]])?;
        if let Some(activation) = &self.activation {
            value = evaluate(activation, &[&value])?;
        }
        value.cast_into(&mut outputs[0])
    }
}
