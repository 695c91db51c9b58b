//! Removing what does nothing, and bringing the rest into the few forms that later rules look for.

use phi::kernel::{Decline, require};
use phi::ops::{BatchNorm, Binary, Cast, Scale, Transpose, Unary};
use phi::{DType, DenseTensor, Result, Scalar};

use crate::ir::{Graph, Node};
use crate::passes::rewriter::{Outcome, Rewriter, Rule, apply_rules, in_either_order, op_of};
use crate::target::Target;

/// Later passes apply these rules too, to tidy what their own rules leave.
pub(in crate::passes) const RULES: &[Rule] = &[
    remove_identity,
    compose_transposes,
    expand_batch_norm,
    put_constant_last,
    scalar_to_scale,
    power_to_square,
    compose_scales,
    recognise_swish,
];

/// The `simplify` pass.
pub(crate) fn canonicalise(graph: &mut Graph, target: &Target) -> Result<()> {
    apply_rules(graph, target, &[RULES])
}

fn remove_identity(graph: &mut Rewriter, node: &Node) -> Outcome {
    let &x = node.inputs.first().ok_or("it has no operand")?;
    let operand = &graph[x].fact;
    let result = &graph[node.outputs[0]].fact;

    let is_unit_scale = node.op.downcast() == Some(&Scale::IDENTITY);
    let keeps_type = node.op.downcast() == Some(&Cast(operand.dtype));
    let keeps_order = node.op.downcast().is_some_and(|Transpose(order)| order.is_sorted());
    let keeps_shape = node.op.is_view() && result.dims().is_some() && result.shape == operand.shape;
    // Without a known rank the transpose may yet turn out to be an error.
    let is_identity = is_unit_scale || keeps_type || (keeps_order && operand.shape.is_some()) || keeps_shape;
    require(is_identity, "it changes its operand")?;
    Ok(x)
}

fn compose_transposes(graph: &mut Rewriter, node: &Node) -> Outcome {
    let second = op_of::<Transpose>(node)?;
    let first = graph.source::<Transpose>(node.inputs[0])?;
    let Transpose(first_order) = &first.op;
    graph.push(Transpose(second.permute(first_order).to_vec()), &first.node.inputs)
}

/// With stored statistics, a batch norm is a product and a sum.
fn expand_batch_norm(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = op_of::<BatchNorm>(node)?;
    let x = node.inputs[0];
    graph.require_regrouping(x)?;
    let shape = graph[x].fact.shape.as_ref().ok_or("the rank is not known")?;
    let parameters: Option<Vec<_>> = node.inputs[1..].iter().map(|&input| graph.constant(input)).collect();
    let coefficients = op.coefficients(&parameters.ok_or("the statistics are computed")?)?;

    // An image with a single channel would broadcast, and so be accepted where the batch norm refuses it.
    let channel_axis = op.layout.channel_axis(shape.len());
    require(shape[channel_axis].is_some(), "the channels are not known")?;
    let mut dims = vec![1; shape.len() - channel_axis];
    dims[0] = coefficients.len();

    let factors = coefficients.iter().map(|&[factor, _]| Scalar::Float(factor));
    let addends = coefficients.iter().map(|&[_, addend]| Scalar::Float(addend));
    let factors = graph.add_constant(DenseTensor::from_scalars(DType::F32, &dims, factors)?);
    let addends = graph.add_constant(DenseTensor::from_scalars(DType::F32, &dims, addends)?);
    let product = graph.push(Binary::Multiply, &[x, factors])?;
    graph.push(Binary::Add, &[product, addends])
}

fn put_constant_last(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = *op_of::<Binary>(node)?;
    require(matches!(op, Binary::Add | Binary::Multiply), "it does not commute")?;
    let left = node.inputs[0];
    let right = node.inputs[1];
    require(graph.constant(left).is_some() && graph.constant(right).is_none(), "no constant comes first")?;
    graph.push(op, &[right, left])
}

/// Adding a number, or multiplying by one, becomes a [`Scale`].
fn scalar_to_scale(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = op_of::<Binary>(node)?;
    let x = node.inputs[0];
    graph.require_regrouping(node.outputs[0])?;
    let constant = graph.constant(node.inputs[1]).ok_or("the right operand is computed")?;
    require(Some(constant.dims().len()) <= graph[x].fact.rank(), "the constant may add axes")?;
    let &[number] = constant.data::<f32>()? else { return Err("the constant has several elements".into()) };

    let number = f64::from(number);
    let scale = match op {
        Binary::Add => Scale { scale: 1.0, bias: number },
        Binary::Subtract => Scale { scale: 1.0, bias: -number },
        Binary::Multiply => Scale { scale: number, bias: 0.0 },
        _ => return Err("it is not affine".into()),
    };
    graph.push(scale, &[x])
}

/// `x ^ 2` becomes `x * x`, which has a vector form.
fn power_to_square(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Power, "it is not a power")?;
    let x = node.inputs[0];
    graph.require_regrouping(x)?;
    let exponent = graph.constant(node.inputs[1]).ok_or("the exponent is computed")?;
    require(Some(exponent.dims().len()) <= graph[x].fact.rank(), "the exponent may add axes")?;
    require(exponent.data::<f32>()? == [2.0], "it is another power")?;
    graph.push(Binary::Multiply, &[x, x])
}

/// One scale after another, unless a coefficient would leave the range of `f32`.
pub(in crate::passes) fn composed(first: Scale, second: Scale) -> Result<Scale, Decline> {
    let both = first.then(second);
    let is_in_range = (both.scale as f32).is_normal() && (both.bias as f32).is_finite();
    require(is_in_range, "the coefficients are extreme")?;
    Ok(both)
}

fn compose_scales(graph: &mut Rewriter, node: &Node) -> Outcome {
    let second = *op_of::<Scale>(node)?;
    graph.require_regrouping(node.outputs[0])?;
    let first = graph.sole_source::<Scale>(node.inputs[0])?;
    graph.push(composed(first.op, second)?, &first.node.inputs)
}

/// `x * sigmoid(x)` becomes `swish(x)`.
fn recognise_swish(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<Binary>(node)? == Binary::Multiply, "it is not a product")?;
    let x = in_either_order(node, |x, gate| {
        let gate = graph.source::<Unary>(gate)?;
        require(gate.op == Unary::Sigmoid && gate.node.inputs[0] == x, "neither operand gates the other")?;
        Ok(x)
    })?;
    graph.push(Unary::Swish, &[x])
}
