//! Joining light convolutions, whose time would otherwise go into moving the images between them.

use phi::kernel::{Decline, require};
use phi::ops::{Conv2d, Conv2dTranspose, ConvStack, Layer, Padding};
use phi::{DType, Layout};

use super::rewriter::{Outcome, Rewriter, Rule};
use crate::ir::Node;

pub(super) const RULES: &[Rule] = &[stack];

/// Every strip reads all the weights, so they must stay in the second-level cache beside it.
const MAX_WEIGHTS: usize = 64 << 10;
/// With more input channels, a dense filter has enough work for each element, and maybe a better kernel.
const MAX_STEM_CHANNELS: usize = 8;
/// The lines that the seam between two tasks may have computed twice, before each inner layer.
const MAX_SEAM: u64 = 2;
/// Those add up, so a stack has no more layers with a window than this.
const MAX_WINDOWS: usize = 4;
/// A longer stack saves little more, and its kernel recurses once for each layer.
const MAX_LAYERS: usize = 12;

fn stack(graph: &mut Rewriter, node: &Node) -> Outcome {
    let next = layer(graph, node)?;
    let source = graph[graph.producer(node.inputs[0]).ok_or("the image is not computed")?].clone();
    graph.require_sole_use(node.inputs[0])?;
    let is_one_line = matches!(graph[node.inputs[0]].fact.shape.as_deref(), Some([_, Some(1), _, _]));
    require(!is_one_line, "a single line cannot be cut into strips")?;
    let ConvStack(mut layers) = match source.op.downcast::<ConvStack>() {
        Some(stack) => stack.clone(),
        None => ConvStack(vec![layer(graph, &source)?]),
    };
    require(layers.iter().all(|layer| !layer.epilogue().residual), "a residual comes between them")?;
    require(layers.len() < MAX_LAYERS, "the stack is full")?;
    if let Layer::Conv(op) = &next {
        require(matches!(layers[0], Layer::Conv(_)), "it would cut across tiles")?;
        require(is_shallow(op, filter_size(graph, node)?), "it reads too far, or could refuse its image")?;
    }
    layers.push(next);
    let (stack, inputs) = (ConvStack(layers), [&source.inputs[..], &node.inputs[1..]].concat());
    let filters: Vec<_> = stack.layers().filter_map(|(_, own)| graph.constant(inputs[own.start])).collect();
    require(
        filters.iter().map(|filter| filter.numel()).sum::<usize>() <= MAX_WEIGHTS,
        "the weights are too large",
    )?;
    require(
        filters.iter().filter(|filter| filter.dims()[2] > 1).count() <= MAX_WINDOWS,
        "the seams would be wide",
    )?;
    graph.push_shared(std::sync::Arc::new(stack), &inputs, Some(source.origin))
}

/// The extents of a constant `float32` filter.
fn filter_size(graph: &Rewriter, node: &Node) -> Result<[usize; 4], Decline> {
    let filter = graph.constant(node.inputs[1]).ok_or("the filter is computed")?;
    require(filter.dtype() == DType::F32 && filter.numel() > 0, "the filter is empty or not float32")?;
    Ok(filter.dims().try_into().map_err(|_| "it is not a filter")?)
}

/// The node as a layer, if it is a convolution with little work for each element that it moves.
fn layer(graph: &Rewriter, node: &Node) -> Result<Layer, Decline> {
    require(
        node.op.layout() == Some(Layout::Nhwc) && node.device_kernel.is_none(),
        "it is not channels-last",
    )?;
    if let Some(op) = node.op.downcast::<Conv2dTranspose>() {
        let [_, _, height, width] = filter_size(graph, node)?;
        let is_plain = op.groups == 1 && op.window.dilation == [1, 1] && op.output_size.is_none();
        let tiles = op.window.stride.map(|stride| stride as usize) == [height, width];
        require(
            is_plain && tiles && op.window.padding == Padding::Explicit([[0; 2]; 2]),
            "its tiles overlap",
        )?;
        return Ok(Layer::Transposed(op.clone()));
    }
    let op = node.op.downcast::<Conv2d>().ok_or("it is not a convolution")?;
    let [outputs, inputs, height, width] = filter_size(graph, node)?;
    let is_depthwise = inputs == 1 && outputs == op.groups;
    let is_thin = op.groups == 1 && (height * width == 1 || inputs <= MAX_STEM_CHANNELS);
    require(is_depthwise || is_thin, "it is heavy")?;
    Ok(Layer::Conv(op.clone()))
}

/// Whether its seams are small, and its padding makes any image large enough: errors name the first layer.
fn is_shallow(op: &Conv2d, filter: [usize; 4]) -> bool {
    let reach = [0, 1].map(|axis| (filter[2 + axis] as u64 - 1) * u64::from(op.window.dilation[axis]));
    let is_padded = match op.window.padding {
        Padding::Explicit(sides) => {
            sides.map(|[before, after]| u64::from(before) + u64::from(after)) == reach
        }
        Padding::Same => op.window.dilation == [1, 1],
    };
    is_padded && reach[0] <= MAX_SEAM
}
