//! Joining a global mean, the 1x1 convolutions that make a gate of it, and the product with that gate.

use phi::kernel::require;
use phi::ops::{Binary, Conv2d, ConvStack, Layer, Pool2d, Pooling, SqueezeExcite};

use crate::ir::Node;
use crate::passes::rewriter::{Outcome, Rewriter, Rule, in_either_order, op_of};

pub(super) const RULES: &[Rule] = &[add_layer, apply_gate];

/// The most weights in a layer. Each image reads them anew, so they must stay in the second-level cache.
const MAX_WEIGHTS: usize = 128 << 10;
/// The most layers, which bounds the work of adding one.
const MAX_LAYERS: usize = 4;

/// A convolution of a mean starts a gate, and a convolution of a gate extends it.
fn add_layer(graph: &mut Rewriter, node: &Node) -> Outcome {
    let conv = op_of::<Conv2d>(node)?;
    require(conv.layout == SqueezeExcite::MEAN.layout, "it is not channels-last")?;
    let filter = graph.constant(node.inputs[1]).ok_or("the filter is computed")?;
    require(filter.numel() <= MAX_WEIGHTS, "the weights are too large")?;
    graph.require_sole_use(node.inputs[0])?;

    let source = graph.source_node(node.inputs[0])?;
    let mut layers = match source.op.downcast() {
        Some(SqueezeExcite { layers: ConvStack(layers), applies_gate: false }) => layers.clone(),
        _ if is_global_mean(op_of(source)?) => Vec::new(),
        _ => return Err("it is another pooling".into()),
    };
    require(layers.len() < MAX_LAYERS, "the gate is full")?;
    layers.push(Layer::Conv(conv.clone()));
    let operands = [&source.inputs[..], &node.inputs[1..]].concat();
    graph.push_if_supported(SqueezeExcite { layers: ConvStack(layers), applies_gate: false }, &operands)
}

fn is_global_mean(pool: &Pool2d) -> bool {
    // Adaptive regions have no padding.
    *pool == SqueezeExcite::MEAN
        || *pool == Pool2d { pooling: Pooling::AverageWithPadding, ..SqueezeExcite::MEAN }
}

fn apply_gate(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Multiply, "it is not a product")?;
    let gate = in_either_order(node, |image, gate| {
        let gate = graph.sole_source::<SqueezeExcite>(gate)?;
        require(!gate.op.applies_gate && gate.node.inputs[0] == image, "neither operand gates the other")?;
        Ok(gate)
    })?;
    graph.push_if_supported(SqueezeExcite { applies_gate: true, ..gate.op }, &gate.node.inputs)
}
