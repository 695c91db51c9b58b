//! The shape rule and the reference kernel of an [`Epilogue`].
//!
//! They use other operators, and the `Op` trait names `Epilogue`, so they are apart from its definition.

use crate::ops::rules::one;
use crate::ops::{Binary, Epilogue, Shapes, evaluate};
use crate::shape::{self, Dims, Shape};
use crate::{DenseTensor, Fact, Result};

impl Epilogue {
    /// The shape of the result, given that of the product and all of the operator's operands.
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

    /// Applies each step to the product `value` as an operator of its own, and writes the result to `out`.
    pub(crate) fn apply(
        &self,
        mut value: DenseTensor,
        channel_axis: usize,
        inputs: &[&DenseTensor],
        out: &mut DenseTensor,
    ) -> Result<()> {
        let dtype = value.dtype();
        if let Some(bias) = self.bias_in(inputs) {
            // Trailing extents of 1 line the bias up with the channel axis.
            let dims: Dims = (channel_axis..value.dims().len())
                .map(|axis| if axis == channel_axis { bias.numel() } else { 1 })
                .collect();
            value = evaluate(&Binary::Add, &[&value, &bias.cast(dtype)?.reshaped(&dims)?])?;
        }
        if let Some(residual) = self.residual_in(inputs) {
            value = evaluate(&Binary::Add, &[&value, &residual.cast(dtype)?])?;
        }
        if let Some(activation) = &self.activation {
            value = evaluate(activation, &[&value])?;
        }
        if let Some(affine) = &self.affine {
            value = evaluate(affine, &[&value])?;
        }
        value.cast_into(out)
    }
}
