//! The text form of a graph.

use std::fmt;

use phi::{Op, Printable};

use super::{Control, Graph, PerValue, ValueId};

/// A constant up to this size is shown in full.
const SHORT: usize = 6;

impl Graph {
    /// Numbers the inputs and results in order, so that the text does not depend on the arenas' history.
    fn namer(&self) -> impl Fn(ValueId) -> String {
        let mut numbers = PerValue::<usize>::default();
        let results = self.nodes().flat_map(|node| node.outputs.iter().copied());
        let values = self.inputs.iter().map(|&(_, input)| input).chain(results);
        values.enumerate().for_each(|(number, value)| numbers[value] = number);
        move |value| match self.constant(value) {
            None => format!("%{}", numbers[value]),
            Some(tensor) if tensor.numel() > SHORT => format!("{tensor:?}"),
            Some(tensor) => {
                let elements: Vec<_> = tensor
                    .scalars()
                    .into_iter()
                    .flatten()
                    .map(|element| element.show(tensor.dtype()))
                    .collect();
                format!("{tensor:?}{{{}}}", elements.join(", "))
            }
        }
    }
}

/// What an operator's `Debug` form has after the name of its type.
fn attributes(op: &dyn Op) -> String {
    let text = format!("{op:?}");
    text.find(['{', '(']).map_or(String::new(), |start| format!(" {}", &text[start..]))
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.namer();
        let define = |&value: &ValueId| {
            let place = self[value].place.as_ref().map_or(String::new(), |place| format!(" @{place}"));
            format!("{}: {}{place}", name(value), self[value].fact)
        };
        for (input, value) in &self.inputs {
            writeln!(f, "{} = input \"{}\"", define(value), Printable(input))?;
        }
        for node in self.nodes() {
            let results: Vec<_> = node.outputs.iter().map(define).collect();
            let operands: Vec<_> = node.inputs.iter().map(|&value| name(value)).collect();
            write!(
                f,
                "{} = {}({}){}",
                results.join(", "),
                node.op.name(),
                operands.join(", "),
                attributes(&*node.op)
            )?;
            match (&node.device_kernel, &node.origin.fallback) {
                (Some(choice), _) if !node.op.is_view() => {
                    writeln!(f, "  // {} kernel {}", choice.info.backend, choice.info.name)?
                }
                (None, Some(reason)) => writeln!(f, "  // {reason}")?,
                _ => writeln!(f)?,
            }
            for block in node.op.downcast::<Control>().into_iter().flat_map(|control| &control.blocks) {
                block.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
            }
        }
        self.outputs
            .iter()
            .try_for_each(|(output, v)| writeln!(f, "output \"{}\" = {}", Printable(output), name(*v)))
    }
}
