//! The shape rule and the reference kernel of an [`Epilogue`].

use crate::ops::rules::one;
use crate::ops::{Binary, Epilogue, Op, Shapes, evaluate};
use crate::shape::{self, Dims, Shape};
use crate::{DenseTensor, Fact, Result};

impl Epilogue {
    pub(in crate::ops) fn shapes(&self, product: Shape, channel_axis: usize, inputs: &[&Fact]) -> Shapes {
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
