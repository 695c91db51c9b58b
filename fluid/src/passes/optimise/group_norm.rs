//! Recognising group and instance normalisation of a channels-last image, and moving the steps after it inside.

use phi::Layout;
use phi::kernel::{Decline, require};
use phi::ops::{Binary, Flatten, GroupNorm, LayerNorm, Transpose, Unary, Unflatten, Unsqueeze};

use crate::ir::{Node, ValueId};
use crate::passes::rewriter::{Outcome, Rewriter, Rule, Source, op_of};

/// This rule runs while transposes sink, and lets them past the norm.
pub(super) const LAYOUT_RULES: &[Rule] = &[recognise];
pub(super) const FUSION_RULES: &[Rule] = &[absorb_parameter, absorb_activation];

/// Both norms are imported as a layer norm of `[batch, groups, channels per group, height, width]`.
fn recognise(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Flatten>(node)? == Flatten { first: 1, last: 2 }, "it joins other axes")?;
    let norm = graph.sole_source::<LayerNorm>(node.inputs[0])?;
    let LayerNorm { axis: 2, epsilon, scale: false, shift: false } = norm.op else {
        return Err("it is another layer norm".into());
    };
    let grouping = graph.source_node(norm.node.inputs[0])?;
    let groups = group_count(grouping)?;

    let planes = graph.source::<Transpose>(grouping.inputs[0])?;
    require(planes.op.0 == Layout::Nhwc.to_nchw(&[0, 1, 2, 3]), "the image is not channels-last")?;
    let image = planes.node.inputs[0];
    graph.require_kernel::<GroupNorm>(graph[image].fact.dtype)?;
    let op = GroupNorm { groups, epsilon, scale: false, shift: false, activation: None };
    let normalised = graph.push(op, &[image])?;
    graph.push(planes.op, &[normalised])
}

/// The groups into which a node divides the channel axis, unless each channel is one.
fn group_count(node: &Node) -> Result<Option<usize>, Decline> {
    if let Some(&Unflatten { axis: 1, parts }) = node.op.downcast() {
        return Ok(Some(parts));
    }
    require(op_of::<Unsqueeze>(node)?.0 == [2], "it adds another axis")?;
    Ok(None)
}

/// A constant factor for each channel becomes the norm's scale, and a constant addend its shift.
fn absorb_parameter(graph: &mut Rewriter, node: &Node) -> Outcome {
    let function = *op_of::<Binary>(node)?;
    let Source { mut op, node: norm } = open_norm(graph, node.inputs[0])?;
    require(!op.shift, "the norm is past its shift")?;
    match function {
        Binary::Multiply if !op.scale => op.scale = true,
        Binary::Add => op.shift = true,
        _ => return Err("it is neither a first scale nor a shift".into()),
    }
    let constant = graph.constant(node.inputs[1]).ok_or("the right operand is computed")?;
    let len = constant.numel();
    let is_by_channel = constant.dims().len() <= 4 && constant.dims().last() == Some(&len);
    let has_as_many =
        matches!(graph[node.inputs[0]].fact.shape.as_deref(), Some([.., Some(channels)]) if *channels == len);
    require(is_by_channel && has_as_many, "it has not one value for each channel")?;

    let parameter = constant.reshaped(&[len])?;
    let mut inputs = norm.inputs;
    inputs.push(graph.add_constant(parameter));
    graph.push(op, &inputs)
}

fn absorb_activation(graph: &mut Rewriter, node: &Node) -> Outcome {
    let activation = *op_of::<Unary>(node)?;
    require(activation.is_fusable(), "the function has no vector form")?;
    let norm = open_norm(graph, node.inputs[0])?;
    graph.push(GroupNorm { activation: Some(activation), ..norm.op }, &norm.node.inputs)
}

/// The norm that gives a value, if it can take another step.
fn open_norm(graph: &Rewriter, value: ValueId) -> Result<Source<GroupNorm>, Decline> {
    let norm = graph.sole_source::<GroupNorm>(value)?;
    require(norm.op.activation.is_none(), "the norm is past its activation")?;
    Ok(norm)
}
