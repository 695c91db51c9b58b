//! From a program as a file has it to the IR.
//!
//! Each operator has one function for both formats, listed in a table of [`Import`]s beside it.

mod algebra;
mod attribute;
#[cfg(all(test, feature = "cuda"))]
mod catalogue;
mod geometry;
mod import;
mod ops;
mod results;
mod scope;
mod source_op;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use import::Import;
use phi::ops::{Side, Transfer, TransferKind};
use phi::{Fact, Place, Result, enforce};
use scope::Scope;
use source_op::SourceOp;

use crate::format::weights::Weights;
use crate::format::{Program, VariableId};
use crate::ir::{Graph, Origin};

/// Fails with a list of all the operators that cannot be translated.
pub(crate) fn check_support(program: &Program) -> Result<()> {
    let mut missing = BTreeMap::<&str, usize>::new();
    for operation in program.blocks.iter().flat_map(|block| &block.operations) {
        if Import::find(program.format, &operation.name).is_none() {
            *missing.entry(&operation.name).or_default() += 1;
        }
    }
    let list: Vec<_> = missing.iter().map(|(name, count)| format!("{name} ({count}x)")).collect();
    enforce!(list.is_empty(), Unimplemented, "the program uses unsupported operators: {}", list.join(", "));
    Ok(())
}

/// What a graph takes and gives.
pub(crate) struct GraphIo {
    pub inputs: Vec<Input>,
    pub outputs: Vec<(String, VariableId, Wanted)>,
}

pub(crate) struct Input {
    pub variable: VariableId,
    pub fact: Fact,
    pub place: Option<Place>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Fetched,
    OnAccelerator,
    /// On the accelerator, and only if the program gives the variable a value of its own.
    IfWritten,
}

impl GraphIo {
    /// The feeds and fetches that a file has.
    pub fn declared(program: &Program) -> Result<Self> {
        enforce!(
            !program.outputs.is_empty(),
            InvalidArgument,
            "the program has no outputs: export it for inference"
        );
        let mut names = HashSet::new();
        let input = |&id: &VariableId| {
            let variable = &program.variables[id];
            enforce!(
                names.insert(&variable.name),
                InvalidArgument,
                "two inputs are named {:?}",
                variable.name
            );
            // Declared extents are hints: published models are fed larger images than they declare.
            let fact = variable
                .tensor()
                .map(|declared| Fact::new(declared.dtype, declared.shape.iter().map(|_| None)))?;
            Ok(Input { variable: id, fact, place: variable.place.clone() })
        };
        let wanted = |is_shadow| if is_shadow { Wanted::OnAccelerator } else { Wanted::Fetched };
        let outputs = program
            .outputs
            .iter()
            .map(|output| (output.name.clone(), output.variable, wanted(output.is_shadow)));
        Ok(Self {
            inputs: program.inputs.iter().map(input).collect::<Result<_>>()?,
            outputs: outputs.collect(),
        })
    }
}

/// The graph, and the weights whose variables it writes. An input takes the place of a weight.
pub(crate) fn translate(
    program: &Program,
    weights: &Weights,
    ends: &GraphIo,
) -> Result<(Graph, Vec<VariableId>)> {
    let mut scope = Scope::new(program);
    for (variable, tensor) in weights {
        let constant = scope.graph_mut().add_constant(tensor.clone());
        scope.define(*variable, constant);
    }
    for Input { variable, fact, place } in &ends.inputs {
        let input = scope.graph_mut().add_input(&program.variables[*variable].name, fact.clone());
        scope.graph_mut()[input].place = place.clone();
        scope.define(*variable, input);
    }
    scope.translate_block(0)?;
    for (name, variable, wanted) in &ends.outputs {
        if *wanted == Wanted::IfWritten && !scope.is_written(*variable) {
            continue;
        }
        enforce!(
            program.variables[*variable].array.is_none(),
            Unimplemented,
            "the output {name:?} is a tensor array: export it joined into a tensor"
        );
        let (mut value, graph) = (scope.read_tensor(*variable)?, scope.graph_mut());
        if *wanted != Wanted::Fetched {
            let op = Transfer { kind: TransferKind::ShadowOutput, to: Side::Accelerator };
            value = graph.append(Arc::new(op), &[value], Origin::named("shadow_output"))?[0];
        }
        graph.outputs.push((name.clone(), value));
    }
    let updated =
        weights.iter().map(|weight| weight.0).filter(|&variable| scope.is_written(variable)).collect();
    Ok((scope.finish(), updated))
}
