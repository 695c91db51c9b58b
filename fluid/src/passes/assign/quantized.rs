//! Finding the products that a quantised model means to compute in integers.
//!
//! Paddle writes them in two ways, and both become a [`Quantized`] product where the target has a kernel for it:
//!
//! | Input | Weights | After the product |
//! | --- | --- | --- |
//! | Quantised, and dequantised again | Steps, which are dequantised | Nothing |
//! | Quantised | Steps, stored as floats | A dequantisation, which later folds into its scales |

use phi::kernel::{Decline, require};
use phi::ops::{
    Binary, Concat, Conv2d, Dequantize, MatMul, Pool2d, Product, Quantization, Quantize, Quantized, Rounding,
    Slice, Split, Transpose, Unary,
};
use phi::{DType, DenseTensor, Op};

use crate::ir::{Graph, Node, Operands, ValueId};
use crate::passes::rewriter::{Outcome, Rewriter, Rule, op_of};

/// These rules absorb quantisers into products.
pub(super) const RULES: &[Rule] = &[join_pair, quantize_after_view, quantize_conv, quantize_matmul];

/// The most nodes that are looked at to prove that a tensor has no negative elements.
const MAX_SIGN_SEARCH: usize = 32;

/// A quantiser and the dequantiser that undoes its scale become one operator.
fn join_pair(graph: &mut Rewriter, node: &Node) -> Outcome {
    let Dequantize { levels } = *op_of(node)?;
    let quantizer = graph.source::<Quantize>(node.inputs[0])?;
    let is_undone = quantizer.node.inputs[1] == node.inputs[1] && f64::from(quantizer.op.levels) == levels;
    require(is_undone && !quantizer.op.restores, "it does not undo the quantiser")?;
    graph.push(Quantize { restores: true, ..quantizer.op }, &quantizer.node.inputs)
}

/// A quantiser moves behind a view, such as the flattening in a fully connected layer.
fn quantize_after_view(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(node.is_pure_view(), "it is not a view")?;
    let quantizer = graph.sole_source::<Quantize>(node.inputs[0])?;
    let scale = quantizer.node.inputs[1];
    require(graph[scale].fact.rank() == Some(0), "the scale has axes")?;

    let mut inputs = node.inputs.clone();
    inputs[0] = quantizer.node.inputs[0];
    let view = graph.push_shared(node.op.clone(), &inputs)?;
    graph.push_as(&quantizer.node, quantizer.node.op.clone(), &[view, scale])
}

/// A quantiser with one constant scale.
pub(super) struct FixedQuantizer {
    pub x: ValueId,
    pub rounding: Rounding,
    /// What one step is in its result.
    pub step: f32,
}

impl FixedQuantizer {
    pub fn of(graph: &Graph, node: &Node) -> Result<Self, Decline> {
        let op = op_of::<Quantize>(node)?;
        let scale = graph.constant(node.inputs[1]).ok_or("the scale is computed")?;
        require(scale.dims().is_empty(), "the scale has axes")?;
        let scale = scale.data::<f32>()?[0];
        let rounding = op.rounding(scale).ok_or("the scale or the number of steps is extreme")?;
        let step = if op.restores { scale / op.levels } else { 1.0 };
        Ok(Self { x: node.inputs[0], rounding, step })
    }
}

fn quantize_conv(graph: &mut Rewriter, node: &Node) -> Outcome {
    let conv = op_of::<Conv2d>(node)?;
    require(graph[node.inputs[1]].fact.rank() == Some(4), "it is not a filter")?;
    quantize_product(graph, node, conv, 0)
}

fn quantize_matmul(graph: &mut Rewriter, node: &Node) -> Outcome {
    let matmul = op_of::<MatMul>(node)?;
    require(graph[node.inputs[1]].fact.rank() == Some(2), "the weights are not one matrix")?;
    quantize_product(graph, node, matmul, usize::from(!matmul.transpose[1]))
}

/// `channel_axis` is the axis of the weights that runs over the channels of the result.
fn quantize_product<P: Product>(
    graph: &mut Rewriter,
    node: &Node,
    product: &P,
    channel_axis: usize,
) -> Outcome {
    let input = FixedQuantizer::of(graph, graph.source_node(node.inputs[0])?)?;
    let IntegerWeights { steps, channel_steps } =
        IntegerWeights::behind(graph, node.inputs[1], channel_axis)?;

    let scales: Vec<_> = channel_steps.iter().map(|step| (step * f64::from(input.step)) as f32).collect();
    require(scales.iter().all(|scale| scale.is_finite()), "a scale is not finite")?;
    // Some processors multiply unsigned bytes faster.
    let is_unsigned = is_never_negative(graph, input.x);
    let rounding = if is_unsigned { input.rounding.without_negatives() } else { input.rounding };
    let op = Quantized { product: product.clone(), quantization: Quantization { rounding, scales } };

    let steps_fact = steps.clone().into();
    let mut facts = graph.facts(&node.inputs);
    facts[1] = &steps_fact;
    require(graph.target().has_kernel_for(&op, &facts)?, "no kernel takes the integers")?;
    drop(facts);

    let mut inputs = Operands::from_slice(&node.inputs);
    inputs[0] = input.x;
    inputs[1] = graph.add_constant(steps);
    graph.push(op, &inputs)
}

/// Weights as `int8` steps.
struct IntegerWeights {
    steps: DenseTensor,
    /// What one step stands for, in each channel of the result.
    channel_steps: Vec<f64>,
}

impl IntegerWeights {
    fn behind(graph: &Rewriter, weights: ValueId, channel_axis: usize) -> Result<Self, Decline> {
        if let Some(steps) = graph.constant(weights) {
            let channels = steps.dims()[channel_axis];
            return Ok(Self { steps: as_int8(steps)?, channel_steps: vec![1.0; channels] });
        }
        let dequantizer = graph.source::<Dequantize>(weights)?;
        let steps = graph.constant(dequantizer.node.inputs[0]).ok_or("the weights are computed")?;
        let scale = graph.constant(dequantizer.node.inputs[1]).ok_or("their scale is computed")?;
        require(graph[weights].fact.dims().as_deref() == Some(steps.dims()), "the scale adds weights")?;

        let first_axis = steps.dims().len() - scale.dims().len();
        for (axis, &extent) in (first_axis..).zip(scale.dims()) {
            require(extent == 1 || axis == channel_axis, "the scale varies within a sum")?;
        }
        let by_channel = scale.data::<f32>()?.iter().cycle().take(steps.dims()[channel_axis]);
        let channel_steps = by_channel.map(|&scale| f64::from(scale) / dequantizer.op.levels).collect();
        Ok(Self { steps: as_int8(steps)?, channel_steps })
    }
}

/// The same weights as `int8`, if that changes none of them.
fn as_int8(steps: &DenseTensor) -> Result<DenseTensor, Decline> {
    require(steps.numel() > 0, "the weights are empty")?;
    if steps.dtype() == DType::I8 {
        return Ok(steps.clone());
    }
    require(steps.dtype() == DType::F32, "the steps have another type")?;
    let mut integers = DenseTensor::for_weights(DType::I8, steps.dims())?;
    let mut are_all_kept = true;
    for (integer, &step) in integers.data_mut::<i8>()?.iter_mut().zip(steps.data::<f32>()?) {
        *integer = step as i8;
        are_all_kept &= f32::from(*integer) == step;
    }
    require(are_all_kept, "the weights are not integers of 8 bits")?;
    Ok(integers)
}

/// Whether the operators that give a value show that it has no negative elements.
fn is_never_negative(graph: &Graph, value: ValueId) -> bool {
    let mut unproven = vec![value];
    for _ in 0..MAX_SIGN_SEARCH {
        let Some(value) = unproven.pop() else { return true };
        let Some(producer) = graph.producer(value) else { return false };
        let node = &graph[producer];
        if keeps_signs(&*node.op) {
            unproven.extend(node.data_inputs());
        } else if let Ok(quantizer) = FixedQuantizer::of(graph, node) {
            unproven.push(quantizer.x);
        } else if !gives_no_negatives(&*node.op) {
            return false;
        }
    }
    false
}

fn gives_no_negatives(op: &dyn Op) -> bool {
    matches!(
        op.downcast(),
        Some(
            Unary::Relu | Unary::Sigmoid | Unary::HardSigmoid { .. } | Unary::Clip { min: 0.0.., max: 0.0.. }
        )
    )
}

/// Whether an operator's results have no negative elements if its operands have none.
fn keeps_signs(op: &dyn Op) -> bool {
    let moves_elements = op.is_view()
        || op.downcast::<Transpose>().is_some()
        || op.downcast::<Slice>().is_some()
        || op.downcast::<Split>().is_some()
        || op.downcast::<Concat>().is_some();
    let is_sum_or_product = matches!(op.downcast(), Some(Binary::Add | Binary::Multiply));
    moves_elements || is_sum_or_product || op.downcast::<Pool2d>().is_some()
}
