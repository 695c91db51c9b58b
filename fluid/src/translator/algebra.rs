//! Short forms for imports that are formulas.

use phi::ops::{Binary, Compare, Function, Reduce, Reduction, Scale, Select, Unary};
use phi::{DType, Result, Scalar};

use super::SourceOp;
use crate::ir::ValueId;

impl SourceOp<'_, '_> {
    /// A 0-D constant with the type of `model`.
    pub fn number_like(&mut self, model: ValueId, value: f64) -> Result<ValueId> {
        self.constant(self.dtype(model), &[], vec![Scalar::Float(value)])
    }

    /// An operator on a tensor and a number.
    pub fn with_number(&mut self, op: impl phi::Op, x: ValueId, value: f64) -> Result<ValueId> {
        self.number_like(x, value).and_then(|number| self.push(op, &[x, number]))
    }

    pub fn function(&mut self, function: Function, x: ValueId) -> Result<ValueId> {
        self.push(Unary::Other(function), &[x])
    }

    pub fn add(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.push(Binary::Add, &[a, b])
    }

    pub fn sub(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.push(Binary::Subtract, &[a, b])
    }

    pub fn mul(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.push(Binary::Multiply, &[a, b])
    }

    pub fn div(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.push(Binary::Divide, &[a, b])
    }

    pub fn affine(&mut self, x: ValueId, scale: f64, bias: f64) -> Result<ValueId> {
        if (Scale { scale, bias }) == Scale::IDENTITY {
            Ok(x)
        } else {
            self.push(Scale { scale, bias }, &[x])
        }
    }

    /// `a * x + b * y`.
    pub fn blend(&mut self, (a, x): (f64, ValueId), (b, y): (f64, ValueId)) -> Result<ValueId> {
        let terms = [self.affine(x, a, 0.0)?, self.affine(y, b, 0.0)?];
        self.add(terms[0], terms[1])
    }

    pub fn abs(&mut self, x: ValueId) -> Result<ValueId> {
        if self.dtype(x).is_float() {
            return self.push(Unary::Abs, &[x]);
        }
        let is_negative = self.with_number(Compare::Less, x, 0.0)?;
        self.affine(x, -1.0, 0.0).and_then(|negated| self.push(Select, &[is_negative, negated, x]))
    }

    pub fn not(&mut self, flags: ValueId) -> Result<ValueId> {
        self.with_number(Compare::Equal, flags, 0.0)
    }

    pub fn is_nan(&mut self, x: ValueId) -> Result<ValueId> {
        self.push(Compare::NotEqual, &[x, x])
    }

    /// `x`, with a number wherever the condition holds.
    pub fn replace(&mut self, x: ValueId, condition: ValueId, value: f64) -> Result<ValueId> {
        self.number_like(x, value).and_then(|number| self.push(Select, &[condition, number, x]))
    }

    /// No axes means all.
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        x: ValueId,
        axes: &[i64],
        keep_dims: bool,
    ) -> Result<ValueId> {
        self.push(Reduce { reduction, axes: axes.into(), keep_dims }, &[x])
    }

    /// It keeps the axes.
    pub fn sum(&mut self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        self.reduce(Reduction::Sum, x, axes, true)
    }

    /// It keeps the axes.
    pub fn mean(&mut self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        self.reduce(Reduction::Mean, x, axes, true)
    }

    /// Whether every flag is set. A product is true of nothing, where a minimum would fail.
    pub fn all(&mut self, flags: ValueId, axes: &[i64], keep_dims: bool) -> Result<ValueId> {
        self.cast(flags, DType::Bool)
            .and_then(|flags| self.reduce(Reduction::Product, flags, axes, keep_dims))
    }

    /// Both as the type that holds either, which Paddle's executor also sees to.
    pub fn promote(&mut self, [a, b]: [ValueId; 2]) -> Result<[ValueId; 2]> {
        let width =
            |dtype: &DType| (dtype.is_complex(), dtype.is_float(), *dtype != DType::Bool, dtype.size());
        let dtype = match [self.dtype(a), self.dtype(b)] {
            [DType::F16, DType::BF16] | [DType::BF16, DType::F16] => DType::F32,
            [DType::C64, DType::F64] | [DType::F64, DType::C64] => DType::C128,
            [first, second] => std::cmp::max_by_key(first, second, width),
        };
        Ok([self.cast(a, dtype)?, self.cast(b, dtype)?])
    }
}
