//! Working on feature pyramids without upsampling their images.
//!
//! A 3x3 convolution of an upsampled image needs its nine products just once for each pixel of the small one. And a
//! convolution of a sum or of a concatenation is a sum of convolutions.

use std::ops::Range;
use std::sync::Arc;

use phi::kernel::{Decline, require};
use phi::ops::{Binary, Concat, Interpolate, MatMul, Pyramid, Transpose, UpsampleAdd, evaluate};
use phi::shape::Dim;
use phi::{DenseTensor, Result};

use super::epilogue::{factor_gate, look_alike};
use super::plain_conv::PlainConv;
use crate::ir::{Graph, Node, ValueId};
use crate::passes::rewriter::{Outcome, Rewriter, Rule, in_either_order, op_of};

pub(super) const RULES: &[Rule] = &[factor_gate, add_without_upsampling, convolve_parts, convolve_terms];

/// The taps of a 3x3 filter.
const TAPS: usize = 9;
/// What a dense 3x3 costs for each pair of channels, in multiply-adds, with Winograd's method and its transforms.
const WINOGRAD_COST: f32 = 4.2;
/// What it costs, in multiply-adds, to sum the taps of one element.
const TAPS_COST: f32 = 16.0;

/// What an ordinary convolution of this many channels costs for each element of the result.
fn dense_cost(channels: usize) -> f32 {
    WINOGRAD_COST * channels as f32
}

/// What a level of a [`Pyramid`] costs for each element of the result.
fn level_cost(channels: usize, scale: usize) -> f32 {
    TAPS as f32 * channels as f32 / (scale as f32).powi(2) + TAPS_COST
}

fn image_shape(graph: &Graph, image: ValueId) -> Option<&[Dim]> {
    graph[image].fact.shape.as_deref().filter(|shape| shape.len() == 4)
}

fn channels_of(graph: &Graph, image: ValueId) -> Option<usize> {
    image_shape(graph, image)?[3].filter(|&count| count > 0)
}

/// Whether two values are images that are not expected to broadcast.
fn are_alike(graph: &Graph, a: ValueId, b: ValueId) -> bool {
    let Some(a) = image_shape(graph, a) else { return false };
    image_shape(graph, b).is_some_and(|b| look_alike(a, b))
}

/// An image, each of whose pixels is repeated `scale` times along each side.
struct Upsampled {
    image: ValueId,
    scale: usize,
}

impl Upsampled {
    fn behind(graph: &Rewriter, value: ValueId) -> Result<Self, Decline> {
        let resize = graph.source::<Interpolate>(value)?;
        let [scale, _] = resize.op.scale.ok_or("it has no scale")?;
        let scale = scale as usize;
        let only_repeats = resize.op == UpsampleAdd { scale }.resizing() && resize.node.inputs.len() == 1;
        // Only for a power of two are Paddle's positions exact.
        require(only_repeats && scale > 1 && scale.is_power_of_two(), "it does more than repeat pixels")?;
        Ok(Self { image: resize.node.inputs[0], scale })
    }
}

/// `large + upsampled(small)`.
struct UpsampledSum {
    large: ValueId,
    small: Upsampled,
}

/// `x + upsampled(y)` becomes one pass over `x`, which also applies a gate on its channels.
fn add_without_upsampling(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Add, "it is not a sum")?;
    graph.require_kernel::<UpsampleAdd>(graph[node.outputs[0]].fact.dtype)?;
    let UpsampledSum { large, small } = in_either_order(node, |large, upsampled| {
        graph.require_sole_use(upsampled)?;
        require(are_alike(graph, large, upsampled), "one operand broadcasts")?;
        Ok(UpsampledSum { large, small: Upsampled::behind(graph, upsampled)? })
    })?;

    let op = UpsampleAdd { scale: small.scale };
    match GatedImage::behind(graph, large) {
        Ok(gated) => graph.push(op, &[gated.image, small.image, gated.gate]),
        Err(_) => graph.push(op, &[large, small.image]),
    }
}

/// An image, multiplied by a factor for each of its channels.
struct GatedImage {
    image: ValueId,
    gate: ValueId,
}

impl GatedImage {
    fn behind(graph: &Rewriter, value: ValueId) -> Result<Self, Decline> {
        let product = graph.sole_source::<Binary>(value)?;
        require(product.op == Binary::Multiply, "it is not a product")?;
        in_either_order(&product.node, |image, gate| {
            let is_by_channel = matches!(image_shape(graph, gate), Some([_, Some(1), Some(1), _]));
            require(is_by_channel && are_alike(graph, image, value), "neither operand gates the other")?;
            Ok(Self { image, gate })
        })
    }
}

/// The part of a filter that reads some of the channels, as a level of a [`Pyramid`] takes it: a matrix with a row
/// for each of those channels, and a column for each tap and output channel.
fn level_filter(conv: &PlainConv, channels: Range<usize>) -> Result<DenseTensor> {
    let by_channel = evaluate(&Transpose(vec![1, 2, 3, 0]), &[&conv.filter])?;
    let row_len = TAPS * conv.out_channels();
    let rows = &by_channel.data::<f32>()?[channels.start * row_len..channels.end * row_len];
    DenseTensor::from_slice(&[1, 1, channels.len(), row_len], rows)
}

/// The part of a filter that reads some of the channels, as a convolution takes it.
fn partial_filter(conv: &PlainConv, channels: &[usize]) -> Result<DenseTensor> {
    let mut part = DenseTensor::zeros(conv.filter.dtype(), &[conv.out_channels(), channels.len(), 3, 3])?;
    let old_filters = conv.filter.data::<f32>()?.chunks(TAPS * conv.in_channels());
    let new_filters = part.data_mut::<f32>()?.chunks_mut(TAPS * channels.len());
    for (new_filter, old_filter) in new_filters.zip(old_filters) {
        for (taps, &channel) in new_filter.chunks_mut(TAPS).zip(channels) {
            taps.copy_from_slice(&old_filter[TAPS * channel..][..TAPS]);
        }
    }
    Ok(part)
}

/// The operands of a concatenation, sorted by how they are best convolved.
#[derive(Default)]
struct Parts {
    levels: Vec<Level>,
    /// The images that stay with the ordinary convolution.
    dense: Vec<ValueId>,
    /// The channels that those have in the concatenation.
    dense_channels: Vec<usize>,
}

/// An operand that becomes a level of a pyramid.
struct Level {
    upsampled: Upsampled,
    /// The channels that it has in the concatenation.
    channels: Range<usize>,
}

impl Parts {
    fn of(graph: &Rewriter, concat: &Node) -> Result<Self, Decline> {
        let mut parts = Self::default();
        let mut first_channel = 0;
        for &part in &concat.inputs {
            let count = channels_of(graph, part).ok_or("the channels are not known")?;
            let channels = first_channel..first_channel + count;
            first_channel = channels.end;
            if let Ok(upsampled) = Upsampled::behind(graph, part)
                && level_cost(count, upsampled.scale) < dense_cost(count)
            {
                parts.levels.push(Level { upsampled, channels });
            } else {
                parts.dense.push(part);
                parts.dense_channels.extend(channels);
            }
        }
        Ok(parts)
    }
}

/// A convolution of joined images leaves the upsampled ones to a pyramid, and keeps the rest.
fn convolve_parts(graph: &mut Rewriter, node: &Node) -> Outcome {
    let mut conv = PlainConv::of(graph, node, 3)?;
    graph.require_kernel::<Pyramid>(conv.filter.dtype())?;
    let concat = graph.sole_source::<Concat>(conv.image)?;
    require(matches!(concat.op.axis, 3 | -1), "it joins another axis")?;
    let parts = Parts::of(graph, &concat.node)?;
    require(!parts.levels.is_empty() && !parts.dense.is_empty(), "it would not be faster")?;

    let dense_image = match parts.dense[..] {
        [only] => only,
        _ => graph.push(concat.op, &parts.dense)?,
    };
    let mut operands = vec![dense_image];
    let mut scales = Vec::new();
    for level in parts.levels {
        operands.push(level.upsampled.image);
        operands.push(graph.add_constant(level_filter(&conv, level.channels)?));
        scales.push(level.upsampled.scale);
    }
    let pyramid = Pyramid { scales, channels: conv.out_channels(), broadcasts: false };
    let sums = graph.push_as(&concat.node, Arc::new(pyramid), &operands)?;

    conv.filter = partial_filter(&conv, &parts.dense_channels)?;
    conv.image = dense_image;
    conv.push(graph, Some(sums))
}

/// A term of a sum: an image, perhaps widened by a 1x1 convolution and gated, and then upsampled.
struct Term {
    image: ValueId,
    projection: Option<DenseTensor>,
    gate: Option<ValueId>,
    scale: usize,
}

/// An image as a sum of terms, and what it costs to convolve them.
struct Sum {
    terms: Vec<Term>,
    cost: f32,
}

impl Sum {
    /// The cheapest way to convolve `value`, which has this many channels, after upsampling it by `scale`.
    fn cheapest(graph: &Rewriter, value: ValueId, channels: usize, scale: usize) -> Self {
        let cost = if scale == 1 { dense_cost(channels) } else { level_cost(channels, scale) };
        // Two terms cost at least their taps, which bounds the search.
        if cost > 2.0 * TAPS_COST
            && let Ok(apart) = Self::taken_apart(graph, value, channels, scale)
            && apart.cost < cost
        {
            return apart;
        }
        Self { terms: vec![Term { image: value, projection: None, gate: None, scale }], cost }
    }

    /// Splits `gate * widened(x) + upsampled(y)` into a term for `x` and the cheapest terms for `y`.
    fn taken_apart(graph: &Rewriter, value: ValueId, channels: usize, scale: usize) -> Result<Self, Decline> {
        let addition = graph.source::<UpsampleAdd>(value)?;
        let operands = &addition.node.inputs;
        let lateral = PlainConv::pointwise_behind(graph, operands[0])?;
        require(lateral.bias.is_none(), "the widening has a bias")?;
        let has_all_channels = |&operand: &ValueId| channels_of(graph, operand) == Some(channels);
        require(operands.iter().all(has_all_channels), "an operand broadcasts")?;

        let upper_scale = scale.checked_mul(addition.op.scale).ok_or("the scale overflows")?;
        let mut sum = Self::cheapest(graph, operands[1], channels, upper_scale);
        sum.cost += level_cost(lateral.in_channels(), scale);
        let gate = operands.get(2).copied();
        sum.terms.insert(0, Term { image: lateral.image, projection: Some(lateral.filter), gate, scale });
        Ok(sum)
    }
}

/// A convolution of `gate * widened(x) + upsampled(y)` reads the narrow `x` and the small `y` instead.
fn convolve_terms(graph: &mut Rewriter, node: &Node) -> Outcome {
    let conv = PlainConv::of(graph, node, 3)?;
    graph.require_kernel::<Pyramid>(conv.filter.dtype())?;
    let addition = graph.source::<UpsampleAdd>(conv.image)?;
    let terms = Sum::cheapest(graph, conv.image, conv.in_channels(), 1).terms;
    require(terms.len() > 1, "it would not be faster")?;

    let filter = level_filter(&conv, 0..conv.in_channels())?;
    let mut operands = vec![terms[0].image];
    for term in &terms {
        operands.push(term.image);
        operands.push(push_filter_of(graph, term, &filter)?);
    }
    let scales = terms.iter().map(|term| term.scale).collect();
    let pyramid = Pyramid { scales, channels: conv.out_channels(), broadcasts: true };
    let sums = graph.push_as(&addition.node, Arc::new(pyramid), &operands)?;

    let Some(bias) = conv.bias else { return Ok(sums) };
    let bias = graph.add_constant(bias);
    graph.push(Binary::Add, &[sums, bias])
}

/// The filter for a term's own image. Each call folds the term's gate and widening into the sum's `filter`.
fn push_filter_of(graph: &mut Rewriter, term: &Term, filter: &DenseTensor) -> Outcome {
    let Some(projection) = &term.projection else { return Ok(graph.add_constant(filter.clone())) };
    let mut widening = graph.add_constant(evaluate(&Transpose(vec![2, 3, 1, 0]), &[projection])?);
    if let Some(gate) = term.gate {
        widening = graph.push(Binary::Multiply, &[widening, gate])?;
    }
    let matrix = graph.add_constant(filter.reshaped(&filter.dims()[2..])?);
    graph.push(MatMul::default(), &[widening, matrix])
}
