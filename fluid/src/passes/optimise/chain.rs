//! Joining elementwise nodes, each of which would otherwise be a pass over memory.
//!
//! Only a device that compiles its kernels has one for a [`Chain`].

use phi::Result;
use phi::kernel::{Decline, require};
use phi::ops::Chain;

use crate::ir::{Graph, Node, Operands, ValueId};
use crate::passes::rewriter::{Outcome, Rewriter, apply_rules};
use crate::target::Target;

/// The most operators in a chain. A longer one saves little more, and takes longer to compile.
const MAX_LINKS: usize = 24;

/// The `chain` pass.
pub(crate) fn chain_elementwise_nodes(graph: &mut Graph, target: &Target) -> Result<()> {
    if !graph.nodes().any(|node| can_be_chained(graph, target, node)) {
        return Ok(());
    }
    apply_rules(graph, target, &[&[absorb_producer]])
}

fn can_be_chained(graph: &Graph, target: &Target, node: &Node) -> bool {
    node.op.is_elementwise()
        && target.has_kernel::<Chain>(&node.assignment, graph[node.outputs[0]].fact.dtype)
}

/// Joins a node with the first of its producers that fits. The chain is visited next, and takes the others.
fn absorb_producer(graph: &mut Rewriter, node: &Node) -> Outcome {
    require(can_be_chained(graph, graph.target(), node), "no kernel covers the result")?;
    for &operand in &node.inputs {
        if let Ok(joined) = Joined::new(graph, node, operand) {
            return graph.push(joined.chain, &joined.inputs);
        }
    }
    Err("no producer can join it".into())
}

/// The chain that does the work of two nodes, and its operands.
struct Joined {
    chain: Chain,
    inputs: Operands,
}

impl Joined {
    /// Joins `consumer` with the node that gives its operand `between`.
    fn new(graph: &Rewriter, consumer: &Node, between: ValueId) -> Result<Self, Decline> {
        let producer = graph.source_node(between)?;
        let own_uses = consumer.inputs.iter().filter(|&&input| input == between).count();
        require(graph.use_count(between) == own_uses, "the value has another use")?;
        require(producer.origin.stream == consumer.origin.stream, "they are on different streams")?;

        let mut joined = Self { chain: Chain(Vec::new()), inputs: Operands::new() };
        require(producer.op.is_elementwise(), "it is not elementwise")?;
        for &input in producer.inputs.iter().chain(&consumer.inputs) {
            if input != between && !joined.inputs.contains(&input) {
                joined.inputs.push(input);
            }
        }
        require(joined.inputs.len() <= Chain::MAX_OPERANDS, "it would have too many operands")?;
        joined.append(producer)?;
        joined.append(consumer)?;
        require(joined.chain.0.len() <= MAX_LINKS, "it would be too long")?;
        Ok(joined)
    }

    /// Adds a node's links. A chain numbers its operands first, and then the result of each link.
    fn append(&mut self, node: &Node) -> Result<(), Decline> {
        let Chain(links) = Chain::of(&node.op, node.inputs.len()).ok_or("it is not elementwise")?;
        let first_result = self.inputs.len() + self.chain.0.len();
        let renumber = |old: usize| match node.inputs.get(old) {
            // The one operand that is not the new chain's is the result of the link before these.
            Some(value) => self.inputs.iter().position(|input| input == value).unwrap_or(first_result - 1),
            None => first_result + (old - node.inputs.len()),
        };
        for (op, operands) in links {
            self.chain.0.push((op, operands.into_iter().map(renumber).collect()));
        }
        Ok(())
    }
}
