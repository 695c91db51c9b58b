//! Arithmetic on two tensors.

use std::sync::Arc;

use crate::ops::rules::{one, reals};
use crate::ops::wide::{Number, as_numbers};
use crate::ops::{Op, PerResult, Shapes};
use crate::strided::{self, Walk};
use crate::{DType, DenseTensor, Fact, Result, Scalar, shape};

/// Elementwise arithmetic, broadcast by NumPy's rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    FloorDivide,
    /// It has the sign of the divisor.
    Remainder,
    /// Of a number and NaN, these two give the number.
    Fmax,
    Fmin,
    Atan2,
    CopySign,
    /// These five take integers, and the first three `bool` too.
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

impl Binary {
    /// The walk over the result that follows both operands.
    pub(crate) fn walk(inputs: &[&DenseTensor], out: &[usize]) -> Walk<2> {
        let [a, b] = [0, 1].map(|operand| strided::broadcast(inputs[operand].dims(), out.len()));
        Walk::new(out, [&a, &b])
    }

    #[inline]
    pub(in crate::ops) fn eval<N: Number>(self, a: N, b: N) -> Result<N> {
        let (x, y, zero) = (a.to_f64(), b.to_f64(), N::from_f64(0.0));
        let (i, j, bits) =
            (a.to_scalar().to_i64(), b.to_scalar().to_i64(), |bits| N::from_scalar(Scalar::Int(bits)));
        Ok(match self {
            Self::Add => a.plus(b),
            Self::Subtract => a.minus(b),
            Self::Multiply => a.times(b),
            Self::Divide => a.over(b)?,
            Self::Maximum => a.larger(b),
            Self::Minimum => a.smaller(b),
            Self::Power if N::DTYPE.is_integer() && j >= 0 => {
                bits(i.wrapping_pow(j.min(u32::MAX.into()) as u32))
            }
            Self::Power => N::from_f64(x.powf(y)),
            Self::Remainder => {
                let rest =
                    if N::DTYPE.is_float() { N::from_f64(x % y) } else { a.minus(a.over(b)?.times(b)) };
                if rest != zero && (rest < zero) != (b < zero) { rest.plus(b) } else { rest }
            }
            Self::FloorDivide if N::DTYPE.is_float() => {
                N::from_f64(if y == 0.0 { x / y } else { ((x - Self::Remainder.eval(x, y)?) / y).round() })
            }
            Self::FloorDivide => a.minus(Self::Remainder.eval(a, b)?).over(b)?,
            Self::Fmax => {
                if a > b || y.is_nan() {
                    a
                } else {
                    b
                }
            }
            Self::Fmin => {
                if a < b || y.is_nan() {
                    a
                } else {
                    b
                }
            }
            Self::Atan2 => N::from_f64(x.atan2(y)),
            Self::CopySign => N::from_f64(x.copysign(y)),
            Self::And => bits(i & j),
            Self::Or => bits(i | j),
            Self::Xor => bits(i ^ j),
            Self::ShiftLeft => bits(i.unbounded_shl(j.try_into().unwrap_or(64))),
            Self::ShiftRight => bits(i.unbounded_shr(j.try_into().unwrap_or(64))),
        })
    }

    fn compute<N: Number>(self, walk: &Walk<2>, inputs: &[&[N]], out: &mut [N]) -> Result<()> {
        for (result, [i, j]) in out.iter_mut().zip(walk.offsets(0)) {
            *result = self.eval(inputs[0][i as usize], inputs[1][j as usize])?;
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
            Self::FloorDivide => "floor_divide",
            Self::Remainder => "remainder",
            Self::Fmax => "fmax",
            Self::Fmin => "fmin",
            Self::Atan2 => "atan2",
            Self::CopySign => "copysign",
            Self::And => "bitwise_and",
            Self::Or => "bitwise_or",
            Self::Xor => "bitwise_xor",
            Self::ShiftLeft => "bitwise_left_shift",
            Self::ShiftRight => "bitwise_right_shift",
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        let is_bitwise =
            matches!(self, Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight);
        enforce!(
            !is_bitwise || !inputs[0].is_float(),
            InvalidArgument,
            "{} does not take {}",
            self.name(),
            inputs[0]
        );
        reals(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(shape::broadcast(inputs[0].ranked()?, inputs[1].ranked()?)?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let walk = Self::walk(inputs, outputs[0].dims());
        as_numbers!(inputs, &mut outputs[0], |inputs, out| self.compute(&walk, inputs, out))
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(*self))
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
