//! Common subexpression elimination: of equal constants, and of equal nodes, only the first is kept.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use phi::ops::Side;
use phi::shape::Dims;
use phi::{DType, Op, Precision, Result};

use crate::ir::{Definition, Graph, NodeId, Operands, StreamName};
use crate::passes::rewriter::apply_rules;
use crate::target::Target;

/// Constants of up to this many bytes are compared by content, since exports repeat every axis and shape.
const MAX_COMPARED_BYTES: usize = 128;

/// The `cse` pass.
pub(crate) fn merge_common_subexpressions(graph: &mut Graph, target: &Target) -> Result<()> {
    merge_constants(graph)?;
    merge_nodes(graph);
    graph.redirect_outputs();
    // A walk without rules drops the duplicates, which nothing uses any more.
    apply_rules(graph, target, &[])
}

#[derive(PartialEq, Eq, Hash)]
struct ConstantKey {
    dtype: DType,
    dims: Dims,
    bytes: Vec<u8>,
}

fn merge_constants(graph: &mut Graph) -> Result<()> {
    let mut firsts = HashMap::new();
    for value in graph.values() {
        let Some(tensor) = graph.constant(value) else { continue };
        if graph[value].definition != Definition::Constant || tensor.byte_len() > MAX_COMPARED_BYTES {
            continue;
        }
        let key = ConstantKey {
            dtype: tensor.dtype(),
            dims: tensor.dims().into(),
            bytes: tensor.bytes()?.to_vec(),
        };
        let first = *firsts.entry(key).or_insert(value);
        if first != value {
            graph.replace(value, first);
        }
    }
    Ok(())
}

/// All that decides what a node without effects gives, and where.
#[derive(PartialEq, Eq, Hash)]
struct NodeKey<O> {
    /// The operator. Its type is a parameter only because `PartialEq` cannot be derived for an `Arc<dyn Op>`.
    op: O,
    inputs: Operands,
    stream: Option<StreamName>,
    side: Side,
    precision: Precision,
}

fn merge_nodes(graph: &mut Graph) {
    let mut firsts = HashMap::<NodeKey<Arc<dyn Op>>, NodeId>::new();
    for id in graph.order.clone() {
        graph.redirect(id);
        let node = &graph[id];
        if node.op.has_effects() {
            continue;
        }
        let key = NodeKey {
            op: node.op.clone(),
            inputs: node.inputs.clone(),
            stream: node.origin.stream.clone(),
            side: node.assignment.side,
            precision: node.assignment.precision,
        };
        match firsts.entry(key) {
            Entry::Vacant(absent) => {
                absent.insert(id);
            }
            Entry::Occupied(first) => {
                for result in 0..node.outputs.len() {
                    graph.replace(graph[id].outputs[result], graph[*first.get()].outputs[result]);
                }
            }
        }
    }
}
