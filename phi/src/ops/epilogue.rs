//! The elementwise steps that a product can take over.

use std::fmt;

use super::{Binary, Op, Scale, Shapes, Unary, evaluate, one};
use crate::shape::{self, Dims, Shape};
use crate::{DenseTensor, Fact, Result};

/// `affine(activation(product + bias + residual))`, where each step may be absent.
///
/// The bias and the residual follow the two operands of the product, in that order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Epilogue {
    /// Whether there is a bias: one value per channel.
    pub bias: bool,
    /// Whether there is a residual. It broadcasts with the product, since loading cannot prove them alike.
    pub residual: bool,
    /// Must be [fusable](Unary::is_fusable).
    pub activation: Option<Unary>,
    #[allow(missing_docs)]
    pub affine: Option<Scale>,
}

impl Epilogue {
    /// Whether it does nothing beyond adding a bias.
    pub fn is_bias_only(&self) -> bool {
        *self == Self { bias: self.bias, ..Self::default() }
    }

    /// The bias among an operator's operands.
    pub fn bias_in<T: Copy>(&self, inputs: &[T]) -> Option<T> {
        self.bias.then(|| inputs[2])
    }

    /// The residual among an operator's operands.
    pub fn residual_in<T: Copy>(&self, inputs: &[T]) -> Option<T> {
        self.residual.then(|| inputs[2 + usize::from(self.bias)])
    }

    pub(super) fn shapes(&self, product: Shape, channel_axis: usize, inputs: &[&Fact]) -> Shapes {
        if let Some(bias) = self.bias_in(inputs) {
            let channels = product.get(channel_axis).copied().unwrap_or(Some(1));
            shape::unify(bias.with_rank(1, "the bias")?[0], channels, "the bias does not fit the channels")?;
        }
        match self.residual_in(inputs) {
            Some(residual) => one(shape::broadcast(&product, residual.ranked()?)?),
            None => one(product),
        }
    }

    /// The reference: each step as an operator of its own.
    pub(crate) fn apply(
        &self,
        mut value: DenseTensor,
        channel_axis: usize,
        inputs: &[&DenseTensor],
        out: &mut DenseTensor,
    ) -> Result<()> {
        let dtype = value.dtype();
        if let Some(bias) = self.bias_in(inputs) {
            let dims: Dims = (channel_axis..value.dims().len())
                .map(|axis| if axis == channel_axis { bias.numel() } else { 1 })
                .collect();
            value = evaluate(&Binary::Add, &[&value, &bias.cast(dtype)?.reshaped(&dims)?])?;
        }
        if let Some(residual) = self.residual_in(inputs) {
            value = evaluate(&Binary::Add, &[&value, &residual.cast(dtype)?])?;
        }
        let steps =
            [self.activation.as_ref().map(|op| op as &dyn Op), self.affine.as_ref().map(|op| op as &dyn Op)];
        for step in steps.into_iter().flatten() {
            value = evaluate(step, &[&value])?;
        }
        value.cast_into(out)
    }
}

impl fmt::Debug for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operands = [(self.bias, "Bias"), (self.residual, "Residual")];
        let mut steps = f.debug_list();
        for (_, name) in operands.into_iter().filter(|operand| operand.0) {
            steps.entry(&format_args!("{name}"));
        }
        steps.entries(self.activation).entries(self.affine).finish()
    }
}
