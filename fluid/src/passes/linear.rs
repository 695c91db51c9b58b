//! Using the linearity of channels-last convolutions to multiply less.

use phi::kernel::{Decline, require};
use phi::ops::*;
use phi::{DType, DenseTensor, Layout};

use super::rewriter::{Outcome, Rewriter, Rule, op_of};
use crate::ir::{Node, ValueId};

pub(super) const RULES: &[Rule] = &[compose_pointwise, average_first];

/// A convolution with constant `float32` operands, one group and a stride of 1, that keeps its image's size.
pub(super) struct Plain {
    op: Conv2d,
    pub x: ValueId,
    pub filter: DenseTensor,
    pub bias: Option<DenseTensor>,
    pub inputs: usize,
    pub outputs: usize,
}

impl Plain {
    /// The same convolution of another image, with another filter.
    pub fn with(self, x: ValueId, filter: DenseTensor) -> Self {
        Self { x, filter, ..self }
    }

    pub fn of(graph: &Rewriter, node: &Node, size: u32) -> Result<Self, Decline> {
        let op = op_of::<Conv2d>(node)?.clone();
        let is_plain = op.layout == Layout::Nhwc && op.groups == 1 && op.epilogue.is_bias_only();
        require(is_plain && op.window == window(size), "it is not a plain convolution")?;
        let constant = |value| graph.constant(value).cloned().ok_or("an operand is computed");
        let (filter, bias) =
            (constant(node.inputs[1])?, op.epilogue.bias_in(&node.inputs).map(constant).transpose()?);
        require(
            filter.dtype() == DType::F32 && filter.numel() > 0 && filter.dims()[2..] == [size as usize; 2],
            "it has another filter",
        )?;
        Ok(Self { op, x: node.inputs[0], inputs: filter.dims()[1], outputs: filter.dims()[0], filter, bias })
    }

    pub fn pointwise_behind(graph: &Rewriter, value: ValueId) -> Result<Self, Decline> {
        Self::of(graph, &graph.source::<Conv2d>(value)?.1, 1)
    }

    /// Adds `residual` too, if there is one.
    pub fn push(self, graph: &mut Rewriter, residual: Option<ValueId>) -> Outcome {
        let epilogue =
            Epilogue { bias: self.bias.is_some(), residual: residual.is_some(), ..Epilogue::default() };
        let constants = [self.filter].into_iter().chain(self.bias).map(|tensor| graph.add_constant(tensor));
        let operands: Vec<_> = [self.x].into_iter().chain(constants).chain(residual).collect();
        graph.push(Conv2d { epilogue, ..self.op }, &operands)
    }
}

fn window(size: u32) -> Window {
    Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit([[size / 2; 2]; 2]) }
}

/// `left * right`, for rows of `columns` in `right` and in the result.
fn product(left: &[f32], right: &[f32], columns: usize) -> Vec<f32> {
    let rows = left.chunks(right.len() / columns).flat_map(|factors| {
        let mut sums = vec![0.0; columns];
        for (&factor, row) in factors.iter().zip(right.chunks(columns)) {
            sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(factor) * f64::from(x));
        }
        sums
    });
    rows.map(|sum| sum as f32).collect()
}

/// Two 1x1 convolutions become one, unless the first is a bottleneck.
fn compose_pointwise(graph: &mut Rewriter, node: &Node) -> Outcome {
    let second = Plain::of(graph, node, 1)?;
    let first = Plain::pointwise_behind(graph, second.x)?;
    graph.require_sole_use(second.x)?;
    let (inputs, outputs) = (first.inputs, second.outputs);
    require(inputs * outputs < first.outputs * (inputs + outputs), "it would not be faster")?;
    let filter = product(second.filter.data()?, first.filter.data()?, inputs);
    let mut bias = match &first.bias {
        Some(bias) => product(second.filter.data()?, bias.data()?, 1),
        None => vec![0.0; outputs],
    };
    if let Some(own) = &second.bias {
        bias.iter_mut().zip(own.data::<f32>()?).for_each(|(sum, own)| *sum += own);
    }
    require(filter.iter().chain(&bias).all(|value| value.is_finite()), "a coefficient is not finite")?;
    let (filter, bias) = (
        DenseTensor::from_slice(&[outputs, inputs, 1, 1], &filter)?,
        DenseTensor::from_slice(&[outputs], &bias)?,
    );
    Plain { filter, bias: Some(bias), ..first }.push(graph, None)
}

/// The mean of a 1x1 convolution is the convolution of the mean, which reads less if the convolution widens.
fn average_first(graph: &mut Rewriter, node: &Node) -> Outcome {
    let pool = op_of::<Pool2d>(node)?.clone();
    let is_mean = matches!(pool.pooling, Pooling::Average | Pooling::AverageWithPadding);
    require(
        is_mean && pool.region == PoolRegion::Adaptive([1, 1]) && pool.layout == Layout::Nhwc,
        "it is not a global mean",
    )?;
    let conv = Plain::pointwise_behind(graph, node.inputs[0])?;
    require(2 * conv.inputs <= conv.outputs, "it would not be faster")?;
    Plain { x: graph.push(pool, &[conv.x])?, ..conv }.push(graph, None)
}
