//! The text form of a graph.

use std::fmt;

use phi::{Op, Printable, Scalar};

use super::{Graph, PerValue, ValueId};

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
                let elements: Vec<_> = tensor.scalars().into_iter().flatten().map(show).collect();
                format!("{tensor:?}{{{}}}", elements.join(", "))
            }
        }
    }
}

fn show(scalar: Scalar) -> String {
    match scalar {
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) => format!("{:?}", value as f32),
        Scalar::Complex(real, imaginary) => format!("{real}{imaginary:+}i"),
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
        for (input, value) in &self.inputs {
            writeln!(f, "{}: {} = input \"{}\"", name(*value), self[*value].fact, Printable(input))?;
        }
        for node in self.nodes() {
            let results: Vec<_> =
                node.outputs.iter().map(|&v| format!("{}: {}", name(v), self[v].fact)).collect();
            let operands: Vec<_> = node.inputs.iter().map(|&value| name(value)).collect();
            let (results, operands) = (results.join(", "), operands.join(", "));
            writeln!(f, "{results} = {}({operands}){}", node.op.name(), attributes(&*node.op))?;
        }
        self.outputs
            .iter()
            .try_for_each(|(output, v)| writeln!(f, "output \"{}\" = {}", Printable(output), name(*v)))
    }
}
