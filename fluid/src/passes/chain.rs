//! Joining an accelerator's elementwise nodes, each of which would otherwise be a pass over its memory.

use std::collections::HashSet;
use std::sync::Arc;

use phi::kernel::PrepareContext;
use phi::ops::Chain;
use phi::registry;
use phi::{Op, Result};

use crate::ir::{Graph, NodeId, Operands, PerValue, ValueId};
use crate::lower::Target;

/// Longer chains save little more, and take longer to compile.
const MAX_LINKS: usize = 24;

/// Whether the accelerator compiles its kernels, and so can take fused operators of any form.
pub(super) fn can_fuse(target: &Target) -> bool {
    registry::has_kernel::<Chain>(&target.context, phi::DType::F32)
}

pub(super) fn join(graph: &mut Graph, target: &Target) -> Result<()> {
    if !can_fuse(target) {
        return Ok(());
    }
    let mut uses = PerValue::<usize>::default();
    let used =
        graph.nodes().flat_map(|node| &node.inputs).chain(graph.outputs.iter().map(|(_, output)| output));
    used.for_each(|&value| uses[value] += 1);
    let mut absorbed = HashSet::new();
    for id in graph.order.clone() {
        for operand in graph[id].inputs.clone() {
            let own_uses = graph[id].inputs.iter().filter(|&&input| input == operand).count();
            let Some(source) = graph.producer(operand).filter(|_| uses[operand] == own_uses) else {
                continue;
            };
            let Some((chain, inputs)) = joined(graph, source, id) else { continue };
            let op: Arc<dyn Op> = Arc::new(chain);
            let found = registry::select(
                &op,
                &PrepareContext { inputs: &graph.facts(&inputs), device: &target.context },
                phi::Precision::Exact,
            );
            if let Ok(kernel) = found {
                graph[source].inputs.iter().chain(&graph[id].inputs).for_each(|&input| uses[input] -= 1);
                inputs.iter().for_each(|&input| uses[input] += 1);
                let node = &mut graph[id];
                (node.op, node.inputs, node.device_kernel) = (op, inputs, Some(Arc::new(kernel)));
                absorbed.insert(source);
            }
        }
    }
    graph.order.retain(|id| !absorbed.contains(id));
    Ok(())
}

/// The chain that does the work of two nodes, of which the second uses the first, and its operands.
fn joined(graph: &Graph, first: NodeId, second: NodeId) -> Option<(Chain, Operands)> {
    let nodes = [&graph[first], &graph[second]];
    let [head, tail] =
        nodes.map(|node| node.device_kernel.as_ref().and_then(|_| Chain::of(&node.op, node.inputs.len())));
    let (chains, between) = ([head?, tail?], nodes[0].outputs[0]);
    let mut inputs = Operands::new();
    for &input in nodes.iter().flat_map(|node| &node.inputs) {
        inputs.extend((input != between && !inputs.contains(&input)).then_some(input));
    }
    let fits = inputs.len() <= Chain::MAX_OPERANDS && chains[0].0.len() + chains[1].0.len() <= MAX_LINKS;
    if !fits || nodes[0].origin.stream != nodes[1].origin.stream {
        return None;
    }
    let mut links = Vec::new();
    for (node, chain) in nodes.into_iter().zip(chains) {
        let start = inputs.len() + links.len();
        let position = |value: ValueId| inputs.iter().position(|&input| input == value).unwrap_or(start - 1);
        let moved = |old: usize| {
            node.inputs.get(old).map_or_else(|| start + old - node.inputs.len(), |&input| position(input))
        };
        links.extend(
            chain.0.into_iter().map(|(op, operands)| (op, operands.into_iter().map(moved).collect())),
        );
    }
    Some((Chain(links), inputs))
}
