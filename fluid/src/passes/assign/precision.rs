//! Deciding the types that nodes compute in.
//!
//! Until now the graph has kept the file's own: 16-bit floats, and integer weights behind a [`Dequantize`]. Those
//! that the target cannot compute in become `float32` here.

use phi::kernel::require;
use phi::ops::{Binary, Cast, Dequantize};
use phi::{DType, DenseTensor, Result, Scalar};

use crate::ir::{Graph, Node};
use crate::passes::rewriter::{Outcome, Rewriter, Rule, apply_rules, op_of};
use crate::passes::simplify::{affine, algebra};
use crate::target::Target;

const RULES: &[Rule] = &[expand_dequantize, widen_product];

/// The `precision` pass.
pub(crate) fn assign_precisions(graph: &mut Graph, target: &Target) -> Result<()> {
    if target.optimize && graph.nodes().any(|node| may_need_widening(graph, node)) {
        // Weights that have become constant floats can now absorb the batch norms after them.
        apply_rules(graph, target, &[RULES, algebra::RULES, affine::RULES])?;
    }
    for id in graph.order.clone() {
        // Integers are indices and extents, in which no error is small.
        if graph[id].outputs.iter().all(|&output| graph[output].fact.dtype.is_float()) {
            graph[id].assignment.precision = target.precision;
        }
    }
    Ok(())
}

fn may_need_widening(graph: &Graph, node: &Node) -> bool {
    node.op.downcast::<Dequantize>().is_some() || is_half_precision_product(graph, node)
}

fn is_half_precision_product(graph: &Graph, node: &Node) -> bool {
    node.op.epilogue().is_some() && matches!(graph[node.outputs[0]].fact.dtype, DType::F16 | DType::BF16)
}

/// A dequantisation becomes plain arithmetic, which folds where its operands are weights.
fn expand_dequantize(graph: &mut Rewriter, node: &Node) -> Outcome {
    let op = op_of::<Dequantize>(node)?;
    let steps = node.inputs[0];
    let scale = node.inputs[1];
    require(!graph.target().computes_in(op, graph[steps].fact.dtype), "the target has a kernel for it")?;

    let dtype = graph[scale].fact.dtype;
    let levels = graph.add_constant(DenseTensor::from_scalars(dtype, &[], [Scalar::Float(op.levels)])?);
    let steps = graph.push(Cast(dtype), &[steps])?;
    let scaled = graph.push(Binary::Multiply, &[steps, scale])?;
    graph.push(Binary::Divide, &[scaled, levels])
}

/// A product of 16-bit floats is computed in `float32`, in which its sums are kept anyway.
fn widen_product(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(is_half_precision_product(graph, node), "it is not a product of 16-bit floats")?;
    let dtype = graph[node.outputs[0]].fact.dtype;
    require(!graph.target().computes_in(&*node.op, dtype), "the target has a kernel for it")?;

    let mut inputs = Vec::new();
    for &input in &node.inputs {
        inputs.push(graph.push(Cast(DType::F32), &[input])?);
    }
    let product = graph.push_shared(node.op.clone(), &inputs)?;
    graph.push(Cast(dtype), &[product])
}
