//! Moving elementwise steps into the epilogue of the product before them.

use phi::kernel::{Decline, require};
use phi::ops::{Binary, Scale, Unary};
use phi::shape::Dim;

use super::product::Product;
use super::rewriter::{Outcome, Rewriter, Rule, op_of};
use super::simplify::{composed, either_order};
use crate::ir::{Node, ValueId};

pub(super) const RULES: &[Rule] = &[fuse_residual, fuse_activation, fuse_scale, factor_gate];

fn fuse_residual(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Add, "it is not a sum")?;
    let candidate = |[value, residual]: [ValueId; 2]| -> Result<_, Decline> {
        let product = Product::behind(graph, value)?;
        require(product.epilogue.is_bias_only(), "the epilogue is past its residual")?;
        let shape = graph[residual].fact.shape.as_ref().ok_or("the rank is not known")?;
        require(look_alike(shape, &product.shape), "one operand broadcasts")?;
        Ok((product, residual))
    };
    let [first, second] = either_order(node);
    let (mut product, residual) = candidate(first).or_else(|_| candidate(second))?;
    product.residual = Some(residual);
    product.rebuild(graph)
}

/// Whether nothing suggests that two shapes broadcast. If they do in a call, the result is slow but right.
pub(super) fn look_alike(a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| (a == Some(1)) == (b == Some(1)))
}

fn fuse_activation(graph: &mut Rewriter, node: &Node) -> Outcome {
    let activation = *op_of::<Unary>(node)?;
    require(activation.is_fusable(), "the function has no vector form")?;
    let mut product = Product::behind(graph, node.inputs[0])?;
    let has_room = product.epilogue.activation.is_none() && product.epilogue.affine.is_none();
    require(has_room, "the epilogue is past its activation")?;
    product.epilogue.activation = Some(activation);
    product.rebuild(graph)
}

/// A scale after an activation cannot go into the next convolution, whose zero padding it would shift.
fn fuse_scale(graph: &mut Rewriter, node: &Node) -> Outcome {
    let scale = *op_of::<Scale>(node)?;
    let mut product = Product::behind(graph, node.inputs[0])?;
    product.epilogue.affine =
        Some(product.epilogue.affine.map_or(Ok(scale), |first| composed(first, scale))?);
    product.rebuild(graph)
}

/// `x + x * g` becomes `x * (1 + g)`, which reads `x` once. It pays when the gate is the smaller tensor.
pub(super) fn factor_gate(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Add, "it is not a sum")?;
    let candidate = |[x, gated]: [ValueId; 2]| -> Result<_, Decline> {
        let (op, source) = graph.source::<Binary>(gated)?;
        require(
            op == Binary::Multiply && graph[x].fact.dtype == phi::DType::F32,
            "it is not a float32 product",
        )?;
        graph.require_sole_use(gated)?;
        let [_, gate] =
            either_order(&source).into_iter().find(|pair| pair[0] == x).ok_or("they share no factor")?;
        let ones = |value: ValueId| {
            Some(graph[value].fact.shape.as_ref()?.iter().filter(|&&dim| dim == Some(1)).count())
        };
        require(ones(gate) > ones(x), "the gate is no smaller")?;
        Ok((x, gate))
    };
    let [first, second] = either_order(node);
    let (x, gate) = candidate(first).or_else(|_| candidate(second))?;
    let gate = graph.push(Scale { scale: 1.0, bias: 1.0 }, &[gate])?;
    graph.push(Binary::Multiply, &[x, gate])
}
