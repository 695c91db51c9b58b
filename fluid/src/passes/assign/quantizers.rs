//! Making cheap the quantisers that no product has absorbed, such as those before a pooling, a sum or a batch norm.
//!
//! Each becomes an activation, which the epilogue of the product before it can apply.

use phi::kernel::{Decline, require};
use phi::ops::{Binary, Conv2d, Epilogue, Padding, Quantized, Unary, Window};
use phi::{DType, DenseTensor, Scalar};

use super::quantized::FixedQuantizer;
use crate::ir::{Node, ValueId};
use crate::passes::rewriter::{Outcome, Rewriter, Rule, in_either_order, op_of};

pub(super) const RULES: &[Rule] = &[quantizer_to_activation, absorb_later_relu, start_second_epilogue];

fn quantizer_to_activation(graph: &mut Rewriter, node: &Node) -> Outcome {
    let FixedQuantizer { mut x, mut rounding, step } = FixedQuantizer::of(graph, node)?;
    // An epilogue has room for one activation, and the quantiser's lower limit can do a ReLU's work.
    if let Ok(activation) = graph.sole_source::<Unary>(x)
        && activation.op == Unary::Relu
    {
        x = activation.node.inputs[0];
        rounding = rounding.without_negatives();
    }
    graph.push(Unary::Quantize { rounding, step }, &[x])
}

/// A ReLU after a quantiser becomes its lower limit.
fn absorb_later_relu(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Unary>(node)? == Unary::Relu, "it is another function")?;
    let quantizer = graph.sole_source::<Unary>(node.inputs[0])?;
    let Unary::Quantize { rounding, step } = quantizer.op else {
        return Err("it follows no quantiser".into());
    };
    graph.push(Unary::Quantize { rounding: rounding.without_negatives(), step }, &quantizer.node.inputs)
}

/// Puts a 1x1 depthwise convolution by ones between a convolution's quantised result and a batch norm or a sum.
///
/// The quantiser ends the first epilogue. Without a second one, each later step would be a pass over memory.
fn start_second_epilogue(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = *op_of::<Binary>(node)?;
    let QuantizedResult { value, conv, channels } = in_either_order(node, |value, other| {
        let is_absorbed = op == Binary::Add || (op == Binary::Multiply && graph.constant(other).is_some());
        require(is_absorbed, "no epilogue has such a step")?;
        QuantizedResult::of(graph, value)
    })?;

    let ones =
        DenseTensor::from_scalars(DType::F32, &[channels, 1, 1, 1], std::iter::repeat(Scalar::Float(1.0)))?;
    let ones = graph.add_constant(ones);
    let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit([[0; 2]; 2]) };
    let identity = Conv2d { window, groups: channels, layout: conv.layout, epilogue: Epilogue::default() };
    let copy = graph.push(identity, &[value, ones])?;
    let inputs: Vec<_> = node.inputs.iter().map(|&input| if input == value { copy } else { input }).collect();
    graph.push(op, &inputs)
}

/// The result of a quantised convolution, after a quantiser that can join its epilogue.
struct QuantizedResult {
    value: ValueId,
    conv: Conv2d,
    channels: usize,
}

impl QuantizedResult {
    fn of(graph: &Rewriter, value: ValueId) -> Result<Self, Decline> {
        let quantizer = graph.sole_source::<Unary>(value)?;
        require(matches!(quantizer.op, Unary::Quantize { .. }), "it follows no quantiser")?;
        let Quantized { product, quantization } =
            graph.sole_source::<Quantized<Conv2d>>(quantizer.node.inputs[0])?.op;
        Ok(Self { value, conv: product, channels: quantization.scales.len() })
    }
}
