//! Folding biases, batch norms and scales into the product beside them.

use phi::kernel::require;
use phi::ops::{Binary, Conv2d, Epilogue, Padding, Scale, Unary};
use phi::{DType, DenseTensor};

use super::product::Product;
use super::rewriter::{Outcome, Rewriter, Rule, op_of};
use crate::ir::Node;

pub(super) const RULES: &[Rule] = &[fold_scale, fold_constant_operand, fold_scale_ahead];

/// A shift that is added after a sum costs precision, in proportion to its size beside the scale.
const MAX_SHIFT: f64 = 16.0;

fn fold_scale(graph: &mut Rewriter, node: &Node) -> Outcome {
    let Scale { scale, bias } = *op_of(node)?;
    let product = Product::behind(graph, node.inputs[0])?;
    let [factors, addends] = [scale, bias].map(|value| vec![value as f32; product.channels]);
    absorb(graph, product, &factors, addends)
}

fn fold_constant_operand(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = op_of::<Binary>(node)?;
    let constant = graph.constant(node.inputs[1]).ok_or("the right operand is computed")?;
    let product = Product::behind(graph, node.inputs[0])?;
    let (values, all) = (product.per_channel(constant)?, |value| vec![value; product.channels]);
    let (factors, addends) = match op {
        Binary::Add => (all(1.0), values),
        Binary::Subtract => (all(1.0), values.iter().map(|value| -value).collect()),
        Binary::Multiply => (values, all(0.0)),
        Binary::Divide => (values.iter().map(|value| value.recip()).collect(), all(0.0)),
        _ => return Err("it is not affine".into()),
    };
    absorb(graph, product, &factors, addends)
}

/// `a * product(x; W, b) + c` becomes `product(x; a * W, a * b + c)`.
fn absorb(graph: &mut Rewriter, mut product: Product, factors: &[f32], mut addends: Vec<f32>) -> Outcome {
    require(product.epilogue.is_bias_only(), "another step sits between them")?;
    require(factors.iter().chain(&addends).all(|value| value.is_finite()), "a coefficient is not finite")?;
    if let Some(bias) = product.bias {
        let bias = graph.constant(bias).ok_or("the bias is computed")?.data::<f32>()?;
        addends
            .iter_mut()
            .zip(bias.iter().zip(factors))
            .for_each(|(addend, (bias, factor))| *addend += bias * factor);
    }
    if factors.iter().any(|&factor| factor != 1.0) {
        let weights = graph.take_constant(product.weights)?;
        product.weights = graph.add_constant(product.scaled(weights, factors)?);
    }
    product.bias = Some(graph.add_constant(DenseTensor::from_slice(&[addends.len()], &addends)?));
    product.rebuild(graph)
}

/// `conv(a * x + c; W, b)` becomes `conv(x; a * W, b + c * sum(W))`, unless it pads. That leaves the zeros of an
/// activation before it, which the product can skip.
fn fold_scale_ahead(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = op_of::<Conv2d>(node)?.clone();
    require(op.window.padding == Padding::Explicit([[0; 2]; 2]), "its padding would be shifted")?;
    require(op.epilogue == Epilogue::default(), "it has an epilogue")?;
    let (Scale { scale, bias }, source) = graph.source(node.inputs[0])?;
    graph.require_sole_use(node.inputs[0])?;
    require(
        matches!(graph.source(source.inputs[0])?.0, Unary::Relu | Unary::HardSwish),
        "there are no zeros",
    )?;
    require(bias.abs() <= MAX_SHIFT * scale.abs(), "the sums could cancel")?;
    let filter = graph.constant(node.inputs[1]).ok_or("the filter is computed")?;
    require(filter.dtype() == DType::F32 && filter.numel() > 0, "the filter is empty or not float32")?;
    let (weights, outputs) = (filter.data::<f32>()?, filter.dims()[0]);
    let sum = |own: &[f32]| own.iter().copied().map(f64::from).sum::<f64>();
    let addends: Vec<_> =
        weights.chunks(weights.len() / outputs).map(|own| (sum(own) * bias) as f32).collect();
    let scaled: Vec<_> = weights.iter().map(|weight| weight * scale as f32).collect();
    require(scaled.iter().chain(&addends).all(|value| value.is_finite()), "a coefficient is not finite")?;
    let constants =
        [DenseTensor::from_slice(filter.dims(), &scaled)?, DenseTensor::from_slice(&[outputs], &addends)?];
    let [filter, bias] = constants.map(|tensor| graph.add_constant(tensor));
    graph.push(
        Conv2d { epilogue: Epilogue { bias: true, ..op.epilogue }, ..op },
        &[source.inputs[0], filter, bias],
    )
}
