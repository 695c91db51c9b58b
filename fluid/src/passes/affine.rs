//! Folding biases, batch norms and scales into the product before them.

use phi::DenseTensor;
use phi::ops::{Binary, Scale};
use phi::registry::require;

use super::product::Product;
use super::rewriter::{Outcome, Rewriter, Rule, op_of};
use crate::ir::Node;

pub(super) const RULES: &[Rule] = &[fold_scale, fold_constant_operand];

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
        let weights = graph.constant(product.weights).ok_or("the weights are computed")?;
        product.weights = graph.add_constant(product.scaled(weights, factors)?);
    }
    product.bias = Some(graph.add_constant(DenseTensor::from_slice(&[addends.len()], &addends)?));
    product.rebuild(graph)
}
