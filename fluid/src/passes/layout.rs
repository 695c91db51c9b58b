//! Making images channels-last, which the tuned kernels need.
//!
//! Each image operator is wrapped in a pair of transposes. The closing one then sinks through whatever
//! does not care about the layout, until it cancels against the next opening one.

use std::sync::Arc;

use phi::kernel::{Decline, require};
use phi::ops::{
    Binary, Concat, Conv2d, Conv2dTranspose, Flatten, Interpolate, Pool2d, Reduce, Scale, Softmax, Squeeze,
    Transpose, Unary, Unsqueeze,
};
use phi::{DType, Layout, Op, Result, shape};

use super::common::merge_common_subexpressions;
use super::rewriter::{Outcome, Rewriter, Rule, op_of, sweep};
use super::simplify;
use crate::ir::{Graph, Node, ValueId};

const TO_NHWC: [usize; 4] = [0, 2, 3, 1];
/// Also where each channels-first axis is in a channels-last image.
const TO_NCHW: [usize; 4] = [0, 3, 1, 2];
const RULES: &[Rule] = &[convert, sink, sink_flatten];
/// For when no transpose can cancel any more.
pub(super) const FINAL_RULES: &[Rule] = &[transpose_to_view];

pub(super) fn choose(graph: &mut Graph) -> Result<()> {
    sweep(graph, &[simplify::RULES, RULES])?;
    // Each user of a channels-first tensor has made its own transpose.
    merge_common_subexpressions(graph)
}

fn convert(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(node.op.layout() == Some(Layout::Nchw), "it has no channels-first image")?;
    require(graph[node.inputs[0]].fact.dtype == DType::F32, "no tuned kernel covers this type")?;
    let (op, layout) = (&node.op, Layout::Nhwc);
    let converted = (op.downcast().map(|op: &Conv2d| shared(Conv2d { layout, ..op.clone() })))
        .or_else(|| {
            op.downcast().map(|op: &Conv2dTranspose| shared(Conv2dTranspose { layout, ..op.clone() }))
        })
        .or_else(|| op.downcast().map(|op: &Pool2d| shared(Pool2d { layout, ..op.clone() })))
        .or_else(|| op.downcast().map(|op: &Interpolate| shared(Interpolate { layout, ..op.clone() })))
        .ok_or("it has no channels-last form")?;
    wrap(graph, converted, node, 1)
}

fn sink(graph: &mut Rewriter, node: &Node) -> Outcome {
    let converted = node.inputs.iter().filter(|&&input| image_behind(graph, input).is_ok()).count();
    require(converted > 0 && 2 * converted >= node.inputs.len(), "too few operands are channels-last")?;
    let is_ranked = |&input: &ValueId| graph[input].fact.rank().is_some_and(|rank| rank <= 4);
    require(node.inputs.iter().all(is_ranked), "an operand may have more than four axes")?;
    let moved = |axis: i64| shape::axis(axis, 4).map(|axis| TO_NCHW[axis] as i64);
    let op = &node.op;
    let op = if op.downcast::<Unary>().is_some()
        || op.downcast::<Scale>().is_some()
        || op.downcast::<Binary>().is_some()
    {
        op.clone()
    } else if let Some(&Concat { axis }) = op.downcast() {
        shared(Concat { axis: moved(axis)? })
    } else if let Some(&Softmax { axis: 1 | -3, log }) = op.downcast() {
        shared(Softmax { axis: 3, log })
    } else if let Some(op @ Reduce { keep_dims: true, .. }) = op.downcast() {
        shared(Reduce { axes: op.axes.iter().copied().map(moved).collect::<Result<_>>()?, ..op.clone() })
    } else {
        return Err("it depends on the layout".into());
    };
    wrap(graph, op, node, node.inputs.len())
}

/// Pixels become a sequence. The transpose that is left usually cancels against the model's own.
fn sink_flatten(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(matches!(op_of(node)?, Flatten { first: 2 | -2, last: 3 | -1 }), "it joins other axes")?;
    let image = image_behind(graph, node.inputs[0])?;
    let sequence = graph.push(Flatten { first: 1, last: 2 }, &[image])?;
    graph.push(Transpose(vec![0, 2, 1]), &[sequence])
}

/// An image with one channel is the same in both layouts.
fn transpose_to_view(graph: &mut Rewriter, node: &Node) -> Outcome {
    let (Transpose(order), x) = (op_of(node)?, node.inputs[0]);
    let (from, to) = match order[..].try_into() {
        Ok(TO_NHWC) => (1, 3),
        Ok(TO_NCHW) => (3, 1),
        _ => return Err("it is another transpose".into()),
    };
    require(graph[x].fact.shape.as_ref().is_some_and(|shape| shape[from] == Some(1)), "it moves elements")?;
    let plane = graph.push(Squeeze(vec![from as i64]), &[x])?;
    graph.push(Unsqueeze(vec![to]), &[plane])
}

/// The channels-last image of which `value` is the channels-first form.
fn image_behind(graph: &Rewriter, value: ValueId) -> Result<ValueId, Decline> {
    let (Transpose(order), source) = graph.source(value)?;
    require(order == TO_NCHW, "it is another transpose")?;
    Ok(source.inputs[0])
}

/// Applies `op` to the operands of `node`, with its leading `images` and its result channels-last.
fn wrap(graph: &mut Rewriter, op: Arc<dyn Op>, node: &Node, images: usize) -> Outcome {
    let mut inputs = node.inputs.clone();
    for input in &mut inputs[..images] {
        if let Some(rank @ ..4) = graph[*input].fact.rank() {
            *input = graph.push(Unsqueeze(vec![0; 4 - rank]), &[*input])?;
        }
        *input = graph.push(Transpose(TO_NHWC.into()), &[*input])?;
    }
    let result = graph.push_shared(op, &inputs, None)?;
    graph.push(Transpose(TO_NCHW.into()), &[result])
}

fn shared(op: impl Op) -> Arc<dyn Op> {
    Arc::new(op)
}
