//! The order in which the host launches nodes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};
use phi::Result;
use phi::device::Priority;
use phi::ops::Transfer;

use crate::ir::{Graph, Node, NodeId};
use crate::target::Target;

/// The `order` pass. The host queues all that it can before it turns to work of its own, for which it may have to wait.
pub(crate) fn order_launches(graph: &mut Graph, target: &Target) -> Result<()> {
    if !target.has_accelerator() {
        return Ok(());
    }
    let dependencies = dependencies(graph);
    let ready_entry =
        |index: NodeIndex| Reverse(Ready { urgency: urgency(&graph[dependencies[index]]), index });
    let count_sources = |index| dependencies.edges_directed(index, Incoming).count();

    let mut unmet: Vec<_> = dependencies.node_indices().map(count_sources).collect();
    let mut ready: BinaryHeap<_> = dependencies.externals(Incoming).map(ready_entry).collect();
    let mut order = Vec::new();
    while let Some(Reverse(next)) = ready.pop() {
        order.push(dependencies[next.index]);
        for dependent in dependencies.neighbors(next.index) {
            unmet[dependent.index()] -= 1;
            if unmet[dependent.index()] == 0 {
                ready.push(ready_entry(dependent));
            }
        }
    }
    graph.order = order;
    Ok(())
}

/// An edge leads to each use of a result, and from each node with effects to the next.
fn dependencies(graph: &Graph) -> DiGraph<NodeId, ()> {
    let mut dependencies = DiGraph::new();
    let mut indices = HashMap::new();
    let mut last_effect = None;
    for &id in &graph.order {
        let index = dependencies.add_node(id);
        indices.insert(id, index);
        for producer in graph[id].inputs.iter().filter_map(|&input| graph.producer(input)) {
            dependencies.add_edge(indices[&producer], index, ());
        }
        if graph[id].op.has_effects() {
            if let Some(earlier) = last_effect {
                dependencies.add_edge(earlier, index, ());
            }
            last_effect = Some(index);
        }
    }
    dependencies
}

/// A node whose operands have all been launched. The least goes next, so equals keep the program's order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ready {
    urgency: Urgency,
    index: NodeIndex,
}

/// The most urgent kind comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Copy,
    Queued(Priority),
    Host,
}

fn urgency(node: &Node) -> Urgency {
    if !node.assignment.is_on_accelerator() {
        Urgency::Host
    } else if node.op.downcast::<Transfer>().is_some() {
        Urgency::Copy
    } else {
        Urgency::Queued(node.origin.stream.as_ref().map_or(Priority::Normal, |stream| stream.priority))
    }
}
