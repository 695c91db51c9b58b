//! Removing what does nothing, and bringing the rest into the few forms that later rules look for.

use phi::kernel::{Decline, require};
use phi::ops::{BatchNorm, Binary, Cast, Conv2d, Conv2dTranspose, MatMul, Scale, Transpose, Unary};
use phi::{DType, DenseTensor, Scalar};

use super::rewriter::{Outcome, Rewriter, Rule, op_of};
use crate::ir::{Node, ValueId};

pub(super) const RULES: &[Rule] = &[
    remove_identity,
    compose_transposes,
    expand_batch_norm,
    constant_last,
    scalar_to_scale,
    compose_scales,
    swish,
    widen_products,
];

fn require_f32(graph: &Rewriter, node: &Node) -> Result<(), Decline> {
    require(graph[node.outputs[0]].fact.dtype == DType::F32, "rounding would change in this type")
}

fn remove_identity(graph: &mut Rewriter, node: &Node) -> Outcome {
    let (&x, result) = (node.inputs.first().ok_or("it has no operand")?, &graph[node.outputs[0]].fact);
    let is_identity = node.op.downcast() == Some(&Scale::IDENTITY)
        || node.op.downcast() == Some(&Cast(graph[x].fact.dtype))
        || node
            .op
            .downcast()
            .is_some_and(|Transpose(order)| order.is_sorted() && graph[x].fact.shape.is_some())
        || (node.op.is_view() && result.dims().is_some() && result.shape == graph[x].fact.shape);
    require(is_identity, "it changes its operand")?;
    Ok(x)
}

fn compose_transposes(graph: &mut Rewriter, node: &Node) -> Outcome {
    let second = op_of::<Transpose>(node)?;
    let (first, source) = graph.source::<Transpose>(node.inputs[0])?;
    graph.push(Transpose(second.permute(&first.0).to_vec()), &source.inputs)
}

/// With stored statistics, a batch norm is a product and a sum.
fn expand_batch_norm(graph: &mut Rewriter, node: &Node) -> Outcome {
    let (op, x) = (op_of::<BatchNorm>(node)?, node.inputs[0]);
    require_f32(graph, node)?;
    let rank = graph[x].fact.rank().ok_or("the rank is not known")?;
    let parameters = node.inputs[1..].iter().map(|&input| graph.constant(input)).collect::<Option<Vec<_>>>();
    let coefficients = op.coefficients(&parameters.ok_or("the statistics are computed")?)?;
    // A single channel would broadcast, and so accept what the batch norm refuses.
    let axis = op.layout.channel_axis(rank);
    require(
        graph[x].fact.shape.as_ref().is_some_and(|shape| shape[axis].is_some()),
        "the channels are not known",
    )?;
    let dims: Vec<_> = (axis..rank).map(|i| if i == axis { coefficients.len() } else { 1 }).collect();
    let [factors, addends] = [0, 1].map(|part| {
        DenseTensor::from_scalars(
            DType::F32,
            &dims,
            coefficients.iter().map(|pair| Scalar::Float(pair[part])),
        )
    });
    let (factors, addends) = (graph.add_constant(factors?), graph.add_constant(addends?));
    let product = graph.push(Binary::Multiply, &[x, factors])?;
    graph.push(Binary::Add, &[product, addends])
}

fn constant_last(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = *op_of::<Binary>(node)?;
    require(matches!(op, Binary::Add | Binary::Multiply), "it does not commute")?;
    let [a, b] = [node.inputs[0], node.inputs[1]];
    require(graph.constant(a).is_some() && graph.constant(b).is_none(), "no constant comes first")?;
    graph.push(op, &[b, a])
}

fn scalar_to_scale(graph: &mut Rewriter, node: &Node) -> Outcome {
    let (op, x) = (op_of::<Binary>(node)?, node.inputs[0]);
    require_f32(graph, node)?;
    let constant = graph.constant(node.inputs[1]).ok_or("the right operand is computed")?;
    require(Some(constant.dims().len()) <= graph[x].fact.rank(), "the constant may add axes")?;
    let &[value] = constant.data::<f32>()? else { return Err("the constant has several elements".into()) };
    let (scale, bias) = match op {
        Binary::Add => (1.0, value),
        Binary::Subtract => (1.0, -value),
        Binary::Multiply => (value, 0.0),
        _ => return Err("it is not affine".into()),
    };
    graph.push(Scale { scale: scale.into(), bias: bias.into() }, &[x])
}

/// One scale after another, unless a coefficient would leave the range of `f32`.
pub(super) fn composed(first: Scale, second: Scale) -> Result<Scale, Decline> {
    let both = first.then(second);
    require(
        (both.scale as f32).is_normal() && (both.bias as f32).is_finite(),
        "the coefficients are extreme",
    )?;
    Ok(both)
}

fn compose_scales(graph: &mut Rewriter, node: &Node) -> Outcome {
    let second = *op_of::<Scale>(node)?;
    require_f32(graph, node)?;
    let (first, source) = graph.source::<Scale>(node.inputs[0])?;
    graph.require_sole_use(node.inputs[0])?;
    graph.push(composed(first, second)?, &source.inputs)
}

/// `x * sigmoid(x)`.
fn swish(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Multiply, "it is not a product")?;
    let is_gated = |&[x, gate]: &[ValueId; 2]| {
        graph.source(gate).is_ok_and(|(op, source): (Unary, _)| op == Unary::Sigmoid && source.inputs[0] == x)
    };
    let [x, _] = either_order(node).into_iter().find(is_gated).ok_or("neither operand gates the other")?;
    graph.push(Unary::Swish, &[x])
}

/// Sums of 16-bit floats are kept in `f32` anyway, and that is the type of the tuned kernels.
fn widen_products(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = &node.op;
    require(
        op.downcast::<MatMul>().is_some()
            || op.downcast::<Conv2d>().is_some()
            || op.downcast::<Conv2dTranspose>().is_some(),
        "it is not a product",
    )?;
    let dtype = graph[node.outputs[0]].fact.dtype;
    require(matches!(dtype, DType::F16 | DType::BF16), "it is wide enough")?;
    let inputs = node
        .inputs
        .iter()
        .map(|&input| graph.push(Cast(DType::F32), &[input]))
        .collect::<Result<Vec<_>, _>>()?;
    let product = graph.push_shared(op.clone(), &inputs, None)?;
    graph.push(Cast(dtype), &[product])
}

/// The two operands of a node, both ways round.
pub(super) fn either_order(node: &Node) -> [[ValueId; 2]; 2] {
    let [a, b] = [node.inputs[0], node.inputs[1]];
    [[a, b], [b, a]]
}
