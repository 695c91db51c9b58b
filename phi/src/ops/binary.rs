//! Arithmetic on two tensors.

use super::wide::{Number, as_numbers};
use super::{Op, PerResult, Shapes, one, reals};
use crate::strided::{self, Walk};
use crate::{DType, DenseTensor, Fact, Result, shape};

/// Elementwise arithmetic, broadcast by NumPy's rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    /// Integers round towards zero.
    Divide,
    Maximum,
    Minimum,
    Power,
}

impl Binary {
    /// The walk over the result that follows both operands.
    pub(crate) fn walk(inputs: &[&DenseTensor], out: &[usize]) -> Walk<2> {
        let [a, b] = [0, 1].map(|operand| strided::broadcast(inputs[operand].dims(), out.len()));
        Walk::new(out, [&a, &b])
    }

    fn compute<N: Number>(self, walk: &Walk<2>, inputs: &[&[N]], out: &mut [N]) -> Result<()> {
        for (result, [i, j]) in out.iter_mut().zip(walk.offsets(0)) {
            let (a, b) = (inputs[0][i as usize], inputs[1][j as usize]);
            *result = match self {
                Self::Add => a.plus(b),
                Self::Subtract => a.minus(b),
                Self::Multiply => a.times(b),
                Self::Divide => a.over(b)?,
                Self::Maximum => a.larger(b),
                Self::Minimum => a.smaller(b),
                Self::Power => N::from_f64(a.to_f64().powf(b.to_f64())),
            };
        }
        Ok(())
    }
}

impl Op for Binary {
    fn name(&self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Subtract => "subtract",
            Self::Multiply => "multiply",
            Self::Divide => "divide",
            Self::Maximum => "maximum",
            Self::Minimum => "minimum",
            Self::Power => "elementwise_pow",
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(shape::broadcast(inputs[0].ranked()?, inputs[1].ranked()?)?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let walk = Self::walk(inputs, outputs[0].dims());
        as_numbers!(inputs, &mut outputs[0], |inputs, out| self.compute(&walk, inputs, out))
    }
}
