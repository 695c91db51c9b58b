//! Using the linearity of 1x1 convolutions to multiply less.

use phi::kernel::require;
use phi::ops::{Pool2d, PoolRegion, Pooling};
use phi::{DType, DenseTensor, Layout, Result};

use super::plain_conv::PlainConv;
use crate::ir::Node;
use crate::passes::rewriter::{Outcome, Rewriter, Rule, op_of};

pub(super) const RULES: &[Rule] = &[compose_pointwise, average_first];

/// Two 1x1 convolutions become one, unless the first is a bottleneck.
fn compose_pointwise(graph: &mut Rewriter, node: &Node) -> Outcome {
    let second = PlainConv::of(graph, node, 1)?;
    let mut first = PlainConv::pointwise_behind(graph, second.image)?;
    graph.require_sole_use(second.image)?;
    let in_channels = first.in_channels();
    let out_channels = second.out_channels();
    let cost_apart = first.out_channels() * (in_channels + out_channels);
    require(in_channels * out_channels < cost_apart, "it would not be faster")?;

    let filter = multiply(&second.filter, &first.filter, &[out_channels, in_channels, 1, 1])?;
    let mut bias = match &first.bias {
        Some(bias) => multiply(&second.filter, bias, &[out_channels])?,
        None => DenseTensor::zeros(DType::F32, &[out_channels])?,
    };
    if let Some(second_bias) = &second.bias {
        for (sum, addend) in bias.data_mut::<f32>()?.iter_mut().zip(second_bias.data::<f32>()?) {
            *sum += addend;
        }
    }
    let is_finite = filter.data::<f32>()?.iter().chain(bias.data::<f32>()?).all(|value| value.is_finite());
    require(is_finite, "a coefficient is not finite")?;

    first.filter = filter;
    first.bias = Some(bias);
    first.push(graph, None)
}

/// The product of two matrices, whose rows are their first axes, as a tensor of extents `dims`.
///
/// It adds whole rows at a time, which the compiler vectorises. The reference kernel would slow loading down.
fn multiply(left: &DenseTensor, right: &DenseTensor, dims: &[usize]) -> Result<DenseTensor> {
    let depth = right.dims()[0];
    let columns = right.numel() / depth;
    let right = right.data::<f32>()?;
    let mut product = DenseTensor::zeros(DType::F32, dims)?;
    let mut sums = vec![0.0_f64; columns];
    let product_rows = product.data_mut::<f32>()?.chunks_mut(columns);
    for (product_row, left_row) in product_rows.zip(left.data::<f32>()?.chunks(depth)) {
        sums.fill(0.0);
        for (&factor, right_row) in left_row.iter().zip(right.chunks(columns)) {
            for (sum, &element) in sums.iter_mut().zip(right_row) {
                *sum += f64::from(factor) * f64::from(element);
            }
        }
        for (element, &sum) in product_row.iter_mut().zip(&sums) {
            *element = sum as f32;
        }
    }
    Ok(product)
}

/// The mean of a 1x1 convolution is the convolution of the mean, which reads less if the convolution widens.
fn average_first(graph: &mut Rewriter, node: &Node) -> Outcome {
    let pool = op_of::<Pool2d>(node)?;
    let is_mean = matches!(pool.pooling, Pooling::Average | Pooling::AverageWithPadding);
    let is_global = pool.region == PoolRegion::Adaptive([1, 1]);
    require(is_mean && is_global && pool.layout == Layout::Nhwc, "it is not a global mean")?;
    let mut conv = PlainConv::pointwise_behind(graph, node.inputs[0])?;
    require(2 * conv.in_channels() <= conv.out_channels(), "it would not be faster")?;

    conv.image = graph.push(pool.clone(), &[conv.image])?;
    conv.push(graph, None)
}
