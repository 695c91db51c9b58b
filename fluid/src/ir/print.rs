//! The text form of a graph, which `inspect` shows.

use std::fmt;

use phi::{DenseTensor, Op, Printable};

use super::control::Control;
use super::graph::{Graph, Node, PerValue, ValueId};

/// A constant with up to this many elements is shown in full.
const MAX_SHOWN_ELEMENTS: usize = 6;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printer = Printer::new(self);
        for input in &self.inputs {
            writeln!(f, "{} = input \"{}\"", printer.definition(input.value), Printable(&input.name))?;
        }
        for node in self.nodes() {
            printer.write_node(f, node)?;
        }
        for output in &self.outputs {
            writeln!(f, "output \"{}\" = {}", Printable(&output.name), printer.name(output.value))?;
        }
        Ok(())
    }
}

struct Printer<'a> {
    graph: &'a Graph,
    /// Values are numbered in the order of their definitions, so the text does not depend on the arenas' history.
    numbers: PerValue<usize>,
}

impl<'a> Printer<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut numbers = PerValue::default();
        for (number, value) in graph.computed_values().enumerate() {
            numbers[value] = number;
        }
        Self { graph, numbers }
    }

    fn name(&self, value: ValueId) -> String {
        match self.graph.constant(value) {
            Some(tensor) => show_constant(tensor),
            None => format!("%{}", self.numbers[value]),
        }
    }

    fn definition(&self, id: ValueId) -> String {
        let value = &self.graph[id];
        match &value.place {
            Some(place) => format!("{}: {} @{place}", self.name(id), value.fact),
            None => format!("{}: {}", self.name(id), value.fact),
        }
    }

    /// Whether a node computes on the accelerator, and its results do not show that yet, as they do after lowering.
    fn has_hidden_side(&self, node: &Node) -> bool {
        let computes = !node.op.is_view() && !node.op.reads_anywhere();
        let shows_place = node.outputs.iter().any(|&output| self.graph[output].place.is_some());
        computes && node.assignment.is_on_accelerator() && !shows_place
    }

    fn write_node(&self, f: &mut fmt::Formatter<'_>, node: &Node) -> fmt::Result {
        let results: Vec<_> = node.outputs.iter().map(|&value| self.definition(value)).collect();
        let operands: Vec<_> = node.inputs.iter().map(|&value| self.name(value)).collect();
        write!(f, "{} = {}({})", results.join(", "), node.op.name(), operands.join(", "))?;
        write!(f, "{}", attributes(&*node.op))?;
        if let Some(reason) = &node.assignment.fallback {
            write!(f, "  // {reason}")?;
        } else if self.has_hidden_side(node) {
            write!(f, "  // on the accelerator")?;
        }
        writeln!(f)?;

        if let Some(control) = node.op.downcast::<Control>() {
            for block in &control.blocks {
                for line in block.to_string().lines() {
                    writeln!(f, "    {line}")?;
                }
            }
        }
        Ok(())
    }
}

fn show_constant(tensor: &DenseTensor) -> String {
    match tensor.scalars() {
        Ok(elements) if tensor.numel() <= MAX_SHOWN_ELEMENTS => {
            let elements: Vec<_> = elements.map(|element| element.show(tensor.dtype())).collect();
            format!("{tensor:?}{{{}}}", elements.join(", "))
        }
        _ => format!("{tensor:?}"),
    }
}

/// What an operator's `Debug` form has after the name of its type.
fn attributes(op: &dyn Op) -> String {
    let text = format!("{op:?}");
    match text.find(['{', '(']) {
        Some(start) => format!(" {}", &text[start..]),
        None => String::new(),
    }
}
