//! Folding biases, batch norms and scales into the weights of the product beside them.

use phi::kernel::require;
use phi::ops::{Binary, Conv2d, Epilogue, Padding, Scale, Unary};
use phi::{DenseTensor, Result};

use super::algebra;
use crate::ir::{Graph, Node};
use crate::passes::gemm_like::GemmLike;
use crate::passes::rewriter::{Outcome, Rewriter, Rule, apply_rules, op_of};
use crate::target::Target;

pub(in crate::passes) const RULES: &[Rule] = &[fold_scale, fold_constant_operand, fold_scale_ahead];

/// The largest shift, as a multiple of its scale, that is moved behind a sum. A larger one would cost precision.
const MAX_SHIFT: f64 = 16.0;

/// The `affine` pass.
pub(crate) fn fold_affine_steps(graph: &mut Graph, target: &Target) -> Result<()> {
    apply_rules(graph, target, &[algebra::RULES, RULES])
}

/// `factor * y + addend`, with coefficients for each channel of `y`.
struct ChannelAffine {
    factors: Vec<f32>,
    addends: Vec<f32>,
}

impl ChannelAffine {
    fn multiplying(factors: Vec<f32>) -> Self {
        Self { addends: vec![0.0; factors.len()], factors }
    }

    fn adding(addends: Vec<f32>) -> Self {
        Self { factors: vec![1.0; addends.len()], addends }
    }
}

fn fold_scale(graph: &mut Rewriter, node: &Node) -> Outcome {
    let Scale { scale, bias } = *op_of(node)?;
    let product = GemmLike::behind(graph, node.inputs[0])?;
    let factors = vec![scale as f32; product.channels()?];
    let addends = vec![bias as f32; product.channels()?];
    absorb(graph, product, ChannelAffine { factors, addends })
}

fn fold_constant_operand(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = op_of::<Binary>(node)?;
    let constant = graph.constant(node.inputs[1]).ok_or("the right operand is computed")?;
    let product = GemmLike::behind(graph, node.inputs[0])?;
    let values = product.per_channel(constant)?;
    let affine = match op {
        Binary::Add => ChannelAffine::adding(values),
        Binary::Subtract => ChannelAffine::adding(values.iter().map(|value| -value).collect()),
        Binary::Multiply => ChannelAffine::multiplying(values),
        Binary::Divide => ChannelAffine::multiplying(values.iter().map(|value| value.recip()).collect()),
        _ => return Err("it is not affine".into()),
    };
    absorb(graph, product, affine)
}

/// `a * product(x; W, b) + c` becomes `product(x; a * W, a * b + c)`.
fn absorb(graph: &mut Rewriter, mut product: GemmLike, affine: ChannelAffine) -> Outcome {
    let ChannelAffine { factors, mut addends } = affine;
    require(product.epilogue.is_bias_only(), "another step sits between them")?;
    require(factors.iter().chain(&addends).all(|value| value.is_finite()), "a coefficient is not finite")?;

    if let Some(bias) = product.bias {
        let bias = graph.constant(bias).ok_or("the bias is computed")?.data::<f32>()?;
        for (channel, addend) in addends.iter_mut().enumerate() {
            *addend += bias[channel] * factors[channel];
        }
    }
    if factors.iter().any(|&factor| factor != 1.0) {
        product.scale_sums(graph, &factors)?;
    }
    product.bias = Some(graph.add_constant(DenseTensor::from_slice(&[addends.len()], &addends)?));
    product.rebuild(graph)
}

/// `conv(a * x + c; W)` becomes `conv(x; a * W, c * sum(W))`, unless it pads.
///
/// The convolution then reads the zeros of the activation that gave `x`, and its kernel can skip them.
fn fold_scale_ahead(graph: &mut Rewriter, node: &Node) -> Outcome {
    let conv = op_of::<Conv2d>(node)?;
    require(conv.window.padding == Padding::Explicit([[0; 2]; 2]), "its padding would be shifted")?;
    require(conv.epilogue == Epilogue::default(), "it has an epilogue")?;
    graph.require_regrouping(node.outputs[0])?;

    let scaling = graph.sole_source::<Scale>(node.inputs[0])?;
    let Scale { scale, bias: shift } = scaling.op;
    let x = scaling.node.inputs[0];
    require(matches!(graph.source(x)?.op, Unary::Relu | Unary::HardSwish), "there are no zeros")?;
    require(shift.abs() <= MAX_SHIFT * scale.abs(), "the sums could cancel")?;

    let filter = graph.constant(node.inputs[1]).ok_or("the filter is computed")?;
    require(filter.numel() > 0, "the filter is empty")?;
    let channels = filter.dims()[0];
    let mut scaled = filter.deep_copy()?;
    let mut addends = Vec::new();
    for weights in scaled.data_mut::<f32>()?.chunks_mut(filter.numel() / channels) {
        let sum: f64 = weights.iter().copied().map(f64::from).sum();
        addends.push((sum * shift) as f32);
        for weight in weights {
            *weight *= scale as f32;
        }
    }
    let is_finite = scaled.data::<f32>()?.iter().chain(&addends).all(|value| value.is_finite());
    require(is_finite, "a coefficient is not finite")?;

    let filter = graph.add_constant(scaled);
    let bias = graph.add_constant(DenseTensor::from_slice(&[channels], &addends)?);
    let epilogue = Epilogue { bias: true, ..Epilogue::default() };
    graph.push(Conv2d { epilogue, ..conv.clone() }, &[x, filter, bias])
}
