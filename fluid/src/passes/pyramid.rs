//! Working on feature pyramids without enlarging their images.
//!
//! A 3x3 convolution of an enlarged image needs its nine products just once for each pixel of the small one. And a
//! convolution of a sum or of a concatenation is a sum of convolutions.

use std::ops::Range;
use std::sync::Arc;

use phi::kernel::require;
use phi::ops::{Binary, Concat, Interpolate, MatMul, Pyramid, Transpose, UpsampleAdd, evaluate};
use phi::{DenseTensor, Result};

use super::fuse::{factor_gate, look_alike};
use super::linear::Plain;
use super::rewriter::{Outcome, Rewriter, Rule, op_of};
use super::simplify::either_order;
use crate::ir::{Node, ValueId};

pub(super) const RULES: &[Rule] = &[factor_gate, add_without_enlarging, convolve_parts, convolve_terms];

/// What a dense 3x3 costs for each pair of channels, in multiply-adds, with Winograd's method and its transforms.
const WINOGRAD_COST: f32 = 4.2;
/// What it costs to sum an element's taps.
const TAPS_COST: f32 = 16.0;

/// What a level of a [`Pyramid`] costs for each element of the result.
fn level_cost(channels: usize, scale: usize) -> f32 {
    9.0 * channels as f32 / (scale as f32).powi(2) + TAPS_COST
}

fn channels_of(graph: &Rewriter, image: ValueId) -> Option<usize> {
    graph[image].fact.shape.as_ref()?.get(3).copied()?.filter(|&count| count > 0)
}

/// The image that `value` repeats each pixel of, and how often along a side.
fn enlarged(graph: &Rewriter, value: ValueId) -> Option<(ValueId, usize)> {
    let (op, source) = graph.source::<Interpolate>(value).ok()?;
    let scale = op.scale?[0] as usize;
    // Only for a power of two are Paddle's positions exact.
    let repeats = UpsampleAdd { scale }.resizing();
    (op == repeats && source.inputs.len() == 1 && scale > 1 && scale.is_power_of_two())
        .then(|| (source.inputs[0], scale))
}

/// `x + enlarged(y)` becomes one pass over `x`, which also applies a gate on its channels.
fn add_without_enlarging(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Add, "it is not a sum")?;
    require(graph[node.outputs[0]].fact.dtype == phi::DType::F32, "no tuned kernel covers this type")?;
    let shape = |value: ValueId| graph[value].fact.shape.as_deref().filter(|shape| shape.len() == 4);
    let are_alike = |a, b| shape(a).zip(shape(b)).is_some_and(|(a, b)| look_alike(a, b));
    let candidate = |[x, large]: [ValueId; 2]| {
        graph.require_sole_use(large).ok().filter(|()| are_alike(x, large))?;
        enlarged(graph, large).map(|(y, scale)| (x, y, scale))
    };
    let (x, y, scale) =
        either_order(node).into_iter().find_map(candidate).ok_or("neither is only enlarged")?;
    let is_gated = |&[image, gate]: &[ValueId; 2]| {
        are_alike(image, x) && matches!(shape(gate), Some([_, Some(1), Some(1), _]))
    };
    let factors = match graph.source(x) {
        Ok((Binary::Multiply, source)) if graph.require_sole_use(x).is_ok() => {
            either_order(&source).into_iter().find(is_gated)
        }
        _ => None,
    };
    match factors {
        Some([x, gate]) => graph.push(UpsampleAdd { scale }, &[x, y, gate]),
        None => graph.push(UpsampleAdd { scale }, &[x, y]),
    }
}

/// The part of a filter that reads some of the channels, as a level of a [`Pyramid`] takes it.
fn taps(conv: &Plain, channels: Range<usize>) -> Result<DenseTensor> {
    let (by_channel, len) = (evaluate(&Transpose(vec![1, 2, 3, 0]), &[&conv.filter])?, 9 * conv.outputs);
    let part = &by_channel.data::<f32>()?[channels.start * len..channels.end * len];
    DenseTensor::from_slice(&[1, 1, channels.len(), len], part)
}

/// A convolution of joined images leaves the enlarged ones to a pyramid, and keeps the rest.
fn convolve_parts(graph: &mut Rewriter, node: &Node) -> Outcome {
    let conv = Plain::of(graph, node, 3)?;
    let (Concat { axis }, joined) = graph.source(conv.x)?;
    require(matches!(axis, 3 | -1), "it joins another axis")?;
    graph.require_sole_use(conv.x)?;
    let (mut small, mut whole, mut whole_channels, mut first) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for &part in &joined.inputs {
        let channels = first..first + channels_of(graph, part).ok_or("the channels are not known")?;
        first = channels.end;
        let pays = |scale| level_cost(channels.len(), scale) < WINOGRAD_COST * channels.len() as f32;
        match enlarged(graph, part).filter(|&(_, scale)| pays(scale)) {
            Some((image, scale)) => small.push((image, scale, channels)),
            None => {
                whole.push(part);
                whole_channels.extend(channels);
            }
        }
    }
    require(!small.is_empty() && !whole.is_empty(), "it would not be faster")?;
    let x = if let [only] = whole[..] { only } else { graph.push(Concat { axis }, &whole)? };
    let (mut operands, mut scales) = (vec![x], Vec::new());
    for (image, scale, channels) in small {
        operands.extend([image, graph.add_constant(taps(&conv, channels)?)]);
        scales.push(scale);
    }
    let op = Pyramid { scales, channels: conv.outputs, broadcasts: false };
    let sums = graph.push_shared(Arc::new(op), &operands, Some(joined.origin))?;
    let filters = conv.filter.data::<f32>()?.chunks(9 * conv.inputs);
    let rest = filters.flat_map(|filter| whole_channels.iter().flat_map(|input| &filter[9 * input..][..9]));
    let filter =
        DenseTensor::from_slice(&[conv.outputs, whole_channels.len(), 3, 3], &Vec::from_iter(rest.copied()))?;
    conv.with(x, filter).push(graph, Some(sums))
}

/// A term of a sum: an image, perhaps widened by a 1x1 convolution and gated, and then enlarged.
struct Term {
    image: ValueId,
    projection: Option<DenseTensor>,
    gate: Option<ValueId>,
    scale: usize,
}

/// The cheapest way to convolve `value`, enlarged by `scale`, and its cost.
fn cheapest_terms(graph: &Rewriter, value: ValueId, channels: usize, scale: usize) -> (Vec<Term>, f32) {
    let whole = Term { image: value, projection: None, gate: None, scale };
    let cost = if scale == 1 { WINOGRAD_COST * channels as f32 } else { level_cost(channels, scale) };
    let taken_apart = || {
        // Each level costs at least its taps, which bounds the search.
        let (op, sum) = graph.source::<UpsampleAdd>(value).ok().filter(|_| cost > 2.0 * TAPS_COST)?;
        let lateral =
            Plain::pointwise_behind(graph, sum.inputs[0]).ok().filter(|lateral| lateral.bias.is_none())?;
        sum.inputs.iter().all(|&input| channels_of(graph, input) == Some(channels)).then_some(())?;
        let (mut terms, cost) = cheapest_terms(graph, sum.inputs[1], channels, scale.checked_mul(op.scale)?);
        let gate = sum.inputs.get(2).copied();
        terms.insert(0, Term { image: lateral.x, projection: Some(lateral.filter), gate, scale });
        Some((terms, cost + level_cost(lateral.inputs, scale)))
    };
    taken_apart().filter(|apart| apart.1 < cost).unwrap_or((vec![whole], cost))
}

/// A convolution of `gate * widened(x) + enlarged(y)` reads the narrow `x` and the small `y`. Each call folds its
/// gate and the widening into the filter.
fn convolve_terms(graph: &mut Rewriter, node: &Node) -> Outcome {
    let conv = Plain::of(graph, node, 3)?;
    let (_, sum) = graph.source::<UpsampleAdd>(conv.x)?;
    let (terms, _) = cheapest_terms(graph, conv.x, conv.inputs, 1);
    require(terms.len() > 1, "it would not be faster")?;
    let (taps, mut operands) = (taps(&conv, 0..conv.inputs)?, vec![terms[0].image]);
    for term in &terms {
        let mut filter = graph.add_constant(taps.clone());
        if let Some(projection) = &term.projection {
            let mut rows = graph.add_constant(evaluate(&Transpose(vec![2, 3, 1, 0]), &[projection])?);
            if let Some(gate) = term.gate {
                rows = graph.push(Binary::Multiply, &[rows, gate])?;
            }
            let matrix = graph.add_constant(taps.reshaped(&taps.dims()[2..])?);
            filter = graph.push(MatMul::default(), &[rows, matrix])?;
        }
        operands.extend([term.image, filter]);
    }
    let op = Pyramid {
        scales: terms.iter().map(|term| term.scale).collect(),
        channels: conv.outputs,
        broadcasts: true,
    };
    let sums = graph.push_shared(Arc::new(op), &operands, Some(sum.origin))?;
    let Some(bias) = conv.bias.map(|bias| graph.add_constant(bias)) else { return Ok(sums) };
    graph.push(Binary::Add, &[sums, bias])
}
