//! Drawing a graph.

use petgraph::dot::Dot;
use petgraph::graph::{DiGraph, NodeIndex};
use phi::Printable;

use super::{Graph, PerValue, ValueId};

impl Graph {
    /// The data flow in Graphviz's language, without constants.
    pub fn to_dot(&self) -> String {
        let mut drawing = DiGraph::<String, String>::new();
        let mut sources = PerValue::<Option<NodeIndex>>::default();
        let mut draw = |label: String, inputs: &[ValueId], outputs: &[ValueId]| {
            let node = drawing.add_node(label);
            for &input in inputs {
                if let Some(source) = sources[input] {
                    drawing.add_edge(source, node, self[input].fact.to_string());
                }
            }
            outputs.iter().for_each(|&output| sources[output] = Some(node));
        };
        self.inputs
            .iter()
            .for_each(|(name, value)| draw(format!("input {}", Printable(name)), &[], &[*value]));
        self.nodes().for_each(|node| draw(node.op.name().to_owned(), &node.inputs, &node.outputs));
        self.outputs
            .iter()
            .for_each(|(name, value)| draw(format!("output {}", Printable(name)), &[*value], &[]));
        Dot::new(&drawing).to_string()
    }
}
