//! Moving elementwise steps into the epilogue of the product before them.

use phi::kernel::require;
use phi::ops::{Binary, Scale, Unary};
use phi::shape::Dim;

use crate::ir::{Graph, Node, ValueId};
use crate::passes::gemm_like::GemmLike;
use crate::passes::rewriter::{Outcome, Rewriter, Rule, in_either_order, op_of};
use crate::passes::simplify::algebra::composed;

pub(super) const RULES: &[Rule] = &[fuse_residual, fuse_activation, fuse_scale, factor_gate];

fn fuse_residual(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Add, "it is not a sum")?;
    let product = in_either_order(node, |value, residual| {
        let mut product = GemmLike::behind(graph, value)?;
        require(product.epilogue.is_bias_only(), "the epilogue is past its residual")?;
        let shape = graph[residual].fact.shape.as_ref().ok_or("the rank is not known")?;
        require(look_alike(shape, &product.shape), "one operand broadcasts")?;
        product.residual = Some(residual);
        Ok(product)
    })?;
    product.rebuild(graph)
}

/// Whether nothing suggests that two shapes broadcast. If they do in a call, the result is slow but right.
pub(super) fn look_alike(a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| (a == Some(1)) == (b == Some(1)))
}

fn fuse_activation(graph: &mut Rewriter, node: &Node) -> Outcome {
    let activation = *op_of::<Unary>(node)?;
    require(activation.is_fusable(), "the function has no vector form")?;
    let mut product = GemmLike::behind(graph, node.inputs[0])?;
    let has_room = product.epilogue.activation.is_none() && product.epilogue.affine.is_none();
    require(has_room, "the epilogue is past its activation")?;
    product.epilogue.activation = Some(activation);
    product.rebuild(graph)
}

/// A scale after an activation cannot go into the next convolution, whose zero padding it would shift.
fn fuse_scale(graph: &mut Rewriter, node: &Node) -> Outcome {
    let scale = *op_of::<Scale>(node)?;
    let mut product = GemmLike::behind(graph, node.inputs[0])?;
    product.epilogue.affine = match product.epilogue.affine {
        Some(earlier) => Some(composed(earlier, scale)?),
        None => Some(scale),
    };
    product.rebuild(graph)
}

/// The operands of `x * gate`.
struct Gated {
    x: ValueId,
    gate: ValueId,
}

/// `x + x * g` becomes `x * (1 + g)`, which reads `x` once. It pays when the gate is the smaller tensor.
pub(super) fn factor_gate(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Add, "it is not a sum")?;
    graph.require_regrouping(node.outputs[0])?;
    let Gated { x, gate } = in_either_order(node, |x, gated| {
        let product = graph.sole_source::<Binary>(gated)?;
        require(product.op == Binary::Multiply, "it is not a product")?;
        let gate = in_either_order(&product.node, |factor, gate| {
            require(factor == x, "they share no factor")?;
            Ok(gate)
        })?;
        require(count_unit_axes(graph, gate) > count_unit_axes(graph, x), "the gate is no smaller")?;
        Ok(Gated { x, gate })
    })?;
    let gate = graph.push(Scale { scale: 1.0, bias: 1.0 }, &[gate])?;
    graph.push(Binary::Multiply, &[x, gate])
}

/// The number of a value's axes that are known to have an extent of 1, if its rank is known.
fn count_unit_axes(graph: &Graph, value: ValueId) -> Option<usize> {
    let shape = graph[value].fact.shape.as_ref()?;
    Some(shape.iter().filter(|&&extent| extent == Some(1)).count())
}
