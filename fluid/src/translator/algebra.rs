//! Short forms for imports that are formulas.

use phi::ops::{Binary, Reduce, Reduction, Reshape, Scale, ShapeOf};
use phi::{DType, Result};

use super::SourceOp;
use crate::ir::ValueId;

impl SourceOp<'_, '_> {
    /// The first `N` operands.
    pub fn inputs<const N: usize>(&mut self) -> Result<[ValueId; N]> {
        let values = (0..N).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|position| values[position]))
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
        self.push(Scale { scale, bias }, &[x])
    }

    /// `a * x + b * y`.
    pub fn blend(&mut self, (a, x): (f64, ValueId), (b, y): (f64, ValueId)) -> Result<ValueId> {
        let terms = [self.affine(x, a, 0.0)?, self.affine(y, b, 0.0)?];
        self.add(terms[0], terms[1])
    }

    /// It keeps the axes.
    pub fn sum(&mut self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        self.push(Reduce { reduction: Reduction::Sum, axes: axes.into(), keep_dims: true }, &[x])
    }

    /// It keeps the axes.
    pub fn mean(&mut self, x: ValueId, axes: &[i64]) -> Result<ValueId> {
        self.push(Reduce { reduction: Reduction::Mean, axes: axes.into(), keep_dims: true }, &[x])
    }

    pub fn reshape(&mut self, x: ValueId, shape: &[i64]) -> Result<ValueId> {
        self.integers(shape).and_then(|shape| self.push(Reshape, &[x, shape]))
    }

    pub fn shape_of(&mut self, x: ValueId) -> Result<ValueId> {
        self.push(ShapeOf(DType::I64), &[x])
    }

    pub fn reshape_like(&mut self, x: ValueId, model: ValueId) -> Result<ValueId> {
        self.shape_of(model).and_then(|shape| self.push(Reshape, &[x, shape]))
    }

    /// Binds a result if the operator has it. A backward pass leaves out the gradients that nothing needs.
    pub fn bind_wanted(
        &mut self,
        position: usize,
        compute: impl FnOnce(&mut Self) -> Result<ValueId>,
    ) -> Result<()> {
        if self.output_variables(position).is_empty() {
            return Ok(());
        }
        compute(self).and_then(|result| self.bind(position, &[result]))
    }
}
