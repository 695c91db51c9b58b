//! The order in which the host launches nodes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};
use phi::Result;
use phi::device::Priority;
use phi::ops::Transfer;

use crate::ir::{Graph, Node, NodeId};
use crate::lower::Target;

/// Queues all that can be queued before the host turns to work of its own, for which it may have to wait.
pub(crate) fn order(graph: &mut Graph, target: &Target) -> Result<()> {
    if !target.context.place().is_accelerator() {
        return Ok(());
    }
    let dependencies = dependencies(graph);
    let rank = |index: NodeIndex| Reverse((urgency(&graph[dependencies[index]]), index));
    let mut waiting: Vec<_> = dependencies
        .node_indices()
        .map(|index| dependencies.edges_directed(index, Incoming).count())
        .collect();
    let mut ready: BinaryHeap<_> = dependencies.externals(Incoming).map(rank).collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, index))) = ready.pop() {
        order.push(dependencies[index]);
        for next in dependencies.neighbors(index) {
            waiting[next.index()] -= 1;
            ready.extend((waiting[next.index()] == 0).then(|| rank(next)));
        }
    }
    graph.order = order;
    Ok(())
}

/// An edge leads to each user of a result, and from each node with effects to the next.
fn dependencies(graph: &Graph) -> DiGraph<NodeId, ()> {
    let (mut dependencies, mut indices, mut last_effect) = (DiGraph::new(), HashMap::new(), None);
    for &id in &graph.order {
        let index = *indices.entry(id).or_insert(dependencies.add_node(id));
        let producers =
            graph[id].inputs.iter().filter_map(|&input| graph.producer(input)).map(|id| indices[&id]);
        let earlier_effect = if graph[id].op.has_effects() { last_effect.replace(index) } else { None };
        producers.chain(earlier_effect).for_each(|source| _ = dependencies.update_edge(source, index, ()));
    }
    dependencies
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Copy,
    Queued(Priority),
    Host,
}

fn urgency(node: &Node) -> Urgency {
    match &node.device_kernel {
        None => Urgency::Host,
        Some(_) if node.op.downcast::<Transfer>().is_some() => Urgency::Copy,
        Some(_) => {
            Urgency::Queued(node.origin.stream.as_ref().map_or(Priority::Normal, |stream| stream.priority))
        }
    }
}
