//! Common subexpression removal.

use std::collections::HashMap;

use phi::Result;

use super::sweep;
use crate::ir::{Definition, Graph, PerValue, ValueId};

/// Constants up to this size are compared by content. Exports repeat every axis and shape.
const COMPARED_BYTES: usize = 128;

pub(super) fn merge_common_subexpressions(graph: &mut Graph) -> Result<()> {
    let mut twins = PerValue::<Option<ValueId>>::default();
    let mut constants = HashMap::new();
    for value in graph.values().filter(|&value| graph[value].definition == Definition::Constant) {
        if let Some(tensor) = graph.constant(value).filter(|tensor| tensor.byte_len() <= COMPARED_BYTES) {
            twins[value] =
                Some(*constants.entry((tensor.dtype(), tensor.dims(), tensor.bytes()?)).or_insert(value));
        }
    }
    let mut nodes = HashMap::new();
    for id in graph.order.clone() {
        let node = &mut graph[id];
        node.inputs.iter_mut().for_each(|input| *input = twins[*input].unwrap_or(*input));
        if !node.op.has_effects() {
            let key = (
                node.op.name(),
                format!("{:?}", node.op),
                node.inputs.clone(),
                node.origin.stream.clone(),
                node.device_kernel.is_some(),
            );
            let first = nodes.entry(key).or_insert_with(|| node.outputs.clone());
            node.outputs.iter().zip(first).for_each(|(&output, first)| twins[output] = Some(*first));
        }
    }
    graph.outputs.iter_mut().for_each(|(_, output)| *output = twins[*output].unwrap_or(*output));
    sweep(graph, &[])
}
