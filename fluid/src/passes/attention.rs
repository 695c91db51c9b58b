//! Recognising attention, and taking in the transposes and projections around it.

use phi::kernel::{Decline, require};
use phi::ops::{Attention, Binary, Concat, MatMul, Reshape, Scale, Softmax, Transpose, evaluate};
use phi::{DType, DenseTensor, Op};

use super::product::Product;
use super::rewriter::{Outcome, Rewriter, Rule, op_of};
use super::simplify::either_order;
use crate::ir::{Node, Operands, ValueId};

pub(super) const RULES: &[Rule] = &[recognise, put_tokens_first, join_projections];

/// The operator of type `T` that gives a value which nothing else uses, and its operands.
fn private_source<T: Op + Clone>(graph: &Rewriter, value: ValueId) -> Result<(T, Operands), Decline> {
    let (op, node) = graph.source::<T>(value)?;
    graph.require_sole_use(value)?;
    require(node.device_kernel.is_none(), "it runs on the accelerator")?;
    Ok((op, node.inputs))
}

/// The value before any constant factor, which is multiplied into `scale`.
fn unscaled(graph: &Rewriter, value: ValueId, scale: &mut f64) -> ValueId {
    let (factor, inputs) = match (private_source(graph, value), private_source(graph, value)) {
        (Ok((Scale { scale, bias: 0.0 }, inputs)), _) => (scale, inputs),
        (_, Ok((Binary::Divide, inputs))) => {
            match graph.constant(inputs[1]).filter(|by| by.dims().len() <= 4).map(DenseTensor::data::<f32>) {
                Some(Ok(&[divisor])) => (f64::from(divisor).recip(), inputs),
                _ => return value,
            }
        }
        _ => return value,
    };
    *scale *= factor;
    inputs[0]
}

/// The value before a transpose that leaves its contiguous axis among the last `inner` ones, and the transpose.
fn untransposed(graph: &Rewriter, value: ValueId, inner: usize) -> (ValueId, Transpose) {
    match private_source::<Transpose>(graph, value) {
        Ok((order, inputs)) if order.0.len() == 4 && order.0[4 - inner..].contains(&3) => (inputs[0], order),
        _ => (value, Transpose(vec![0, 1, 2, 3])),
    }
}

fn recognise(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(*op_of::<MatMul>(node)? == MatMul::default(), "it is not a plain product")?;
    let (softmax, logits) = private_source::<Softmax>(graph, node.inputs[0])?;
    require(matches!(softmax, Softmax { axis: -1 | 3, log: false }), "it normalises another axis")?;
    let scored = |value, mask| -> Result<_, Decline> {
        let mut scale = 1.0;
        let (product, inputs) = private_source::<MatMul>(graph, unscaled(graph, value, &mut scale))?;
        require(
            !product.transpose[0] && product.epilogue == Default::default(),
            "it is not a plain product",
        )?;
        Ok((product, inputs, scale, mask))
    };
    let (product, inputs, mut scale, mask) = match graph.source(logits[0]) {
        Ok((Binary::Add, sum)) if graph.require_sole_use(logits[0]).is_ok() => {
            let [first, second] = either_order(&sum).map(|[scores, mask]| scored(scores, Some(mask)));
            first.or(second)?
        }
        _ => scored(logits[0], None)?,
    };
    let [queries, keys] = [0, 1].map(|i| unscaled(graph, inputs[i], &mut scale));
    let (operands, mut orders) = {
        let found = [(queries, 1), (keys, 2), (node.inputs[1], 2)]
            .map(|(value, inner)| untransposed(graph, value, inner));
        (found.clone().map(|pair| pair.0), found.map(|pair| pair.1))
    };
    if !product.transpose[1] {
        orders[1].0.swap(2, 3);
    }
    let fits =
        |&value: &ValueId| graph[value].fact.dtype == DType::F32 && graph[value].fact.rank() == Some(4);
    require(operands.iter().chain(&node.outputs).all(fits), "they are not float32 tensors with four axes")?;
    require((scale as f32).is_normal(), "the scale is extreme")?;
    let op = Attention { scale: scale as f32, orders, tokens_first: false, is_joined: false };
    graph.push(op, &Vec::from_iter(operands.into_iter().chain(mask)))
}

fn put_tokens_first(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(op_of::<Transpose>(node)?.0 == Attention::EXCHANGE, "it is another transpose")?;
    let (op, inputs) = private_source::<Attention>(graph, node.inputs[0])?;
    graph.push(Attention { tokens_first: !op.tokens_first, ..op }, &inputs)
}

/// Three projections of one sequence become one product, which threads share out once.
fn join_projections(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = op_of::<Attention>(node)?.clone();
    require(!op.is_joined, "they are joined")?;
    let projection = |value| -> Result<_, Decline> {
        let (Reshape, inputs) = private_source(graph, value)?;
        let shape = graph.constant(inputs[1]).ok_or("the shape is computed")?.integers()?;
        let &[0, 0, heads @ (1..), channels @ (1..)] = &shape[..] else {
            return Err("it does not split into heads".into());
        };
        let (product, (matmul, operands)) =
            (Product::behind(graph, inputs[0])?, private_source::<MatMul>(graph, inputs[0])?);
        let is_plain = matmul.epilogue.is_bias_only() && !matmul.transpose[1] && product.shape.len() == 3;
        require(
            is_plain && heads.checked_mul(channels) == Some(product.channels as i64),
            "it is not a plain projection",
        )?;
        let constants = operands[1..].iter().map(|&operand| graph.constant(operand).cloned());
        Ok((
            (operands[0], matmul, heads, channels),
            constants.collect::<Option<Vec<_>>>().ok_or("the bias is computed")?,
        ))
    };
    let parts = [projection(node.inputs[0])?, projection(node.inputs[1])?, projection(node.inputs[2])?];
    require(parts.iter().all(|part| part.0 == parts[0].0), "they differ")?;
    let (x, matmul, heads, channels) = parts[0].0.clone();
    let mut operands = vec![x];
    for index in 0..parts[0].1.len() {
        operands.push(
            graph.add_constant(evaluate(&Concat { axis: -1 }, &parts.each_ref().map(|part| &part.1[index]))?),
        );
    }
    let (product, shape) =
        (graph.push(matmul, &operands)?, DenseTensor::from_slice(&[4], &[0, 0, 3 * heads, channels])?);
    let shape = graph.add_constant(shape);
    let joined = graph.push(Reshape, &[product, shape])?;
    graph.push(Attention { is_joined: true, ..op }, &[&[joined], &node.inputs[3..]].concat())
}
