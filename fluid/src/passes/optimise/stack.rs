//! Joining light convolutions, whose time would otherwise go into moving the images between them.
//!
//! The kernel of a [`ConvStack`] takes a strip of rows through all its layers while that is in the cache.

use std::sync::Arc;

use phi::kernel::{Decline, require};
use phi::ops::{Conv2d, Conv2dTranspose, ConvStack, Layer, Padding, PlanarConv, Quantized, Transpose};
use phi::{Layout, Result};

use super::excite;
use crate::ir::{Graph, Node};
use crate::passes::rewriter::{Outcome, Rewriter, apply_rules, op_of};
use crate::target::Target;

/// The most weights in a stack. Every strip reads them all, so they must stay in the second-level cache beside it.
const MAX_WEIGHTS: usize = 64 << 10;
/// The most input channels of a light dense filter. With more it has enough work for each element that it moves.
const MAX_STEM_CHANNELS: usize = 8;
/// The most rows that two neighbouring tasks may both have to compute for one inner layer.
const MAX_SEAM: u64 = 2;
/// The most layers whose filter is taller than one row, since their seams add up.
const MAX_WINDOWS: usize = 4;
/// The most layers. A longer stack saves little more, and its kernel recurses once for each layer.
const MAX_LAYERS: usize = 12;

/// The `stack` pass.
pub(crate) fn stack_convolutions(graph: &mut Graph, target: &Target) -> Result<()> {
    apply_rules(graph, target, &[excite::RULES, &[read_planes, extend_stack]])
}

/// A network's first convolution reads the colour planes itself, which spares their transpose.
fn read_planes(graph: &mut Rewriter, node: &Node) -> Outcome {
    let Layer::Conv(conv) = light_layer(graph, node)? else { return Err("it is another operator".into()) };
    let transposing = graph.sole_source::<Transpose>(node.inputs[0])?;
    require(transposing.op == PlanarConv::transpose(), "it is another transpose")?;
    let operands = [&transposing.node.inputs[..], &node.inputs[1..]].concat();
    graph.push_if_supported(PlanarConv(conv), &operands)
}

/// Adds a light convolution to the stack, or to the single light convolution, that gives its image.
fn extend_stack(graph: &mut Rewriter, node: &Node) -> Outcome {
    let next = light_layer(graph, node)?;
    let image = node.inputs[0];
    graph.require_kernel::<ConvStack>(graph[image].fact.dtype)?;
    graph.require_sole_use(image)?;
    let is_one_row = matches!(graph[image].fact.shape.as_deref(), Some([_, Some(1), _, _]));
    require(!is_one_row, "a single row cannot be cut into strips")?;

    let source = graph.source_node(image)?.clone();
    let mut layers = match source.op.downcast() {
        Some(ConvStack(layers)) => layers.clone(),
        None => vec![first_layer(graph, &source)?],
    };
    require(layers.iter().all(|layer| !layer.epilogue().residual), "a residual comes between them")?;
    require(layers.len() < MAX_LAYERS, "the stack is full")?;
    if let Some(conv) = next.conv() {
        require(layers[0].conv().is_some(), "it would cut across tiles")?;
        require_inner_layer(conv, filter_size(graph, node)?)?;
    }
    layers.push(next);

    let stack = ConvStack(layers);
    let inputs = [&source.inputs[..], &node.inputs[1..]].concat();
    let filters: Vec<_> = stack.layers().filter_map(|(_, own)| graph.constant(inputs[own.start])).collect();
    let weights: usize = filters.iter().map(|filter| filter.numel()).sum();
    require(weights <= MAX_WEIGHTS, "the weights are too large")?;
    let windows = filters.iter().filter(|filter| filter.dims()[2] > 1).count();
    require(windows <= MAX_WINDOWS, "the seams would be wide")?;
    graph.push_as(&source, Arc::new(stack), &inputs)
}

/// The extents of a node's filter, if that is constant.
fn filter_size(graph: &Graph, node: &Node) -> Result<[usize; 4], Decline> {
    let filter = graph.constant(node.inputs[1]).ok_or("the filter is computed")?;
    require(filter.numel() > 0, "the filter is empty")?;
    Ok(filter.dims().try_into().map_err(|_| "it is not a filter")?)
}

/// The node as the first layer of a stack, which alone may read planes.
fn first_layer(graph: &Graph, node: &Node) -> Result<Layer, Decline> {
    match node.op.downcast::<PlanarConv>() {
        Some(op) => Ok(Layer::Planar(op.clone())),
        None => light_layer(graph, node),
    }
}

/// The node as a layer, if it is a convolution with little work for each element that it moves.
fn light_layer(graph: &Graph, node: &Node) -> Result<Layer, Decline> {
    require(node.op.layout() == Some(Layout::Nhwc), "it is not channels-last")?;
    if let Some(op) = node.op.downcast::<Conv2dTranspose>() {
        let [_, _, height, width] = filter_size(graph, node)?;
        let is_plain = op.groups == 1 && op.window.dilation == [1, 1] && op.output_size.is_none();
        let steps_by_tile = op.window.stride.map(|stride| stride as usize) == [height, width];
        let is_unpadded = op.window.padding == Padding::Explicit([[0; 2]; 2]);
        require(is_plain && steps_by_tile && is_unpadded, "its tiles overlap")?;
        return Ok(Layer::Transposed(op.clone()));
    }
    let layer = match node.op.downcast::<Quantized<Conv2d>>() {
        Some(op) => Layer::Quantized(op.clone()),
        None => Layer::Conv(op_of::<Conv2d>(node)?.clone()),
    };
    let op = layer.conv().ok_or("it is transposed")?;
    let [out_channels, in_channels, height, width] = filter_size(graph, node)?;
    let is_depthwise = in_channels == 1 && out_channels == op.groups;
    let is_thin = op.groups == 1 && (height * width == 1 || in_channels <= MAX_STEM_CHANNELS);
    require(is_depthwise || is_thin, "it is heavy")?;
    Ok(layer)
}

/// Declines unless a convolution has small seams, and pads so that no image is too small for it.
fn require_inner_layer(conv: &Conv2d, filter_size: [usize; 4]) -> Result<(), Decline> {
    let [_, _, height, width] = filter_size;
    let vertical_reach = (height as u64 - 1) * u64::from(conv.window.dilation[0]);
    let horizontal_reach = (width as u64 - 1) * u64::from(conv.window.dilation[1]);
    require(vertical_reach <= MAX_SEAM, "it reads too far")?;

    let takes_any_image = match conv.window.padding {
        Padding::Explicit([[top, bottom], [left, right]]) => {
            u64::from(top) + u64::from(bottom) == vertical_reach
                && u64::from(left) + u64::from(right) == horizontal_reach
        }
        Padding::Same => conv.window.dilation == [1, 1],
    };
    require(takes_any_image, "it could refuse its image")
}
