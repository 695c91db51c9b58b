//! Drawing a graph with Graphviz.

use petgraph::dot::Dot;
use petgraph::graph::{DiGraph, NodeIndex};
use phi::Printable;

use super::graph::{Graph, PerValue, ValueId};

impl Graph {
    /// The data flow in Graphviz's language, without constants.
    pub fn to_dot(&self) -> String {
        let mut drawing = DiGraph::<String, String>::new();
        let mut sources = PerValue::<Option<NodeIndex>>::default();
        let mut draw = |label: String, inputs: &[ValueId], outputs: &[ValueId]| {
            let drawn = drawing.add_node(label);
            for &input in inputs {
                if let Some(source) = sources[input] {
                    drawing.add_edge(source, drawn, self[input].fact.to_string());
                }
            }
            for &output in outputs {
                sources[output] = Some(drawn);
            }
        };
        for input in &self.inputs {
            draw(format!("input {}", Printable(&input.name)), &[], &[input.value]);
        }
        for node in self.nodes() {
            draw(node.op.name().to_owned(), &node.inputs, &node.outputs);
        }
        for output in &self.outputs {
            draw(format!("output {}", Printable(&output.name)), &[output.value], &[]);
        }
        Dot::new(&drawing).to_string()
    }
}
