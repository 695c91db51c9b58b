//! Joining a normalisation with the sum or the concatenation before it, which is then never stored.

use phi::kernel::{Decline, require};
use phi::ops::{AddLayerNorm, Binary, Concat, ConcatAffine, LayerNorm, Unary};

use crate::ir::{Node, ValueId};
use crate::passes::rewriter::{Outcome, Rewriter, Rule, op_of};

pub(super) const RULES: &[Rule] = &[add_in_layer_norm, read_parts_in_place, activate_parts];

/// The most parts that a concatenation is taken apart into. Each layer of a dense block lists them all again.
const MAX_PARTS: usize = 64;
/// A part with fewer channels wastes most of a vector.
const MIN_PART_CHANNELS: usize = 8;

/// A layer norm takes in a residual connection that no product's epilogue has taken.
fn add_in_layer_norm(graph: &mut Rewriter, node: &Node) -> Outcome {
    let norm = op_of::<LayerNorm>(node)?;
    let sum = graph.sole_source::<Binary>(node.inputs[0])?;
    require(sum.op == Binary::Add, "it is not a sum")?;
    let operands = [&sum.node.inputs[..], &node.inputs[1..]].concat();
    graph.push_if_supported(AddLayerNorm(norm.clone()), &operands)
}

/// The product and the sum of a batch norm become one pass, which reads the parts of any concatenation before it.
///
/// A dense block's concatenations have no other readers, so none of them is left.
fn read_parts_in_place(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Add, "it is not a sum")?;
    graph.require_regrouping(node.outputs[0])?;
    let product = graph.sole_source::<Binary>(node.inputs[0])?;
    require(product.op == Binary::Multiply, "it is not a product")?;
    let whole = product.node.inputs[0];
    let channels = channels_of(graph, whole).ok_or("the channels are not known")?;
    require(channels >= MIN_PART_CHANNELS, "there are too few channels")?;
    require(graph[whole].fact.rank() == graph[node.outputs[0]].fact.rank(), "a coefficient adds axes")?;

    let mut operands = Vec::new();
    for coefficient in [product.node.inputs[1], node.inputs[1]] {
        operands.push(push_by_channel(graph, coefficient, channels)?);
    }
    operands.extend(parts_of(graph, whole));
    graph.push_if_supported(ConcatAffine { activation: None }, &operands)
}

fn activate_parts(graph: &mut Rewriter, node: &Node) -> Outcome {
    let activation = *op_of::<Unary>(node)?;
    let affine = graph.sole_source::<ConcatAffine>(node.inputs[0])?;
    require(affine.op.activation.is_none(), "it has an activation")?;
    graph.push_if_supported(ConcatAffine { activation: Some(activation) }, &affine.node.inputs)
}

/// The extent of a value's last axis.
fn channels_of(graph: &Rewriter, value: ValueId) -> Option<usize> {
    *graph[value].fact.shape.as_ref()?.last()?
}

/// A constant that varies along the last axis alone, as a vector.
fn push_by_channel(graph: &mut Rewriter, value: ValueId, channels: usize) -> Result<ValueId, Decline> {
    let constant = graph.constant(value).ok_or("a coefficient is computed")?;
    let is_by_channel = constant.numel() == channels && constant.dims().last() == Some(&channels);
    require(is_by_channel, "a coefficient varies along another axis")?;
    let vector = constant.reshaped(&[channels])?;
    Ok(graph.add_constant(vector))
}

/// The values that make up `whole` along its last axis, through any depth of concatenations.
fn parts_of(graph: &Rewriter, whole: ValueId) -> Vec<ValueId> {
    let mut parts = Vec::new();
    let mut pending = vec![whole];
    while let Some(value) = pending.pop() {
        match channel_parts(graph, value) {
            Ok(inner) if parts.len() + pending.len() + inner.len() <= MAX_PARTS => {
                pending.extend(inner.iter().rev());
            }
            _ => parts.push(value),
        }
    }
    parts
}

/// The operands of the concatenation that gives `value`, if it joins wide parts along the last axis.
fn channel_parts<'a>(graph: &'a Rewriter, value: ValueId) -> Result<&'a [ValueId], Decline> {
    let node = graph.source_node(value)?;
    let Concat { axis } = *op_of(node)?;
    let rank = graph[value].fact.rank().ok_or("the rank is not known")?;
    require(axis == -1 || axis == rank as i64 - 1, "it joins another axis")?;
    let is_wide = |&part: &ValueId| channels_of(graph, part) >= Some(MIN_PART_CHANNELS);
    require(node.inputs.len() > 1 && node.inputs.iter().all(is_wide), "a part is narrow")?;
    Ok(&node.inputs)
}
