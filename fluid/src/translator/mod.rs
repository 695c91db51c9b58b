//! From a program as a file has it to the IR.
//!
//! Each operator has one function for both formats, listed in a table of [`Import`]s beside it.

mod algebra;
mod attribute;
#[cfg(all(test, feature = "cuda"))]
mod catalogue;
mod geometry;
mod graph_io;
mod import;
mod ops;
mod results;
mod scope;
mod source_op;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use graph_io::{GraphIo, Input, Output, Wanted};
use import::Import;
use phi::ops::{Side, Transfer, TransferKind};
use phi::{Result, enforce};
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

/// A translated program.
pub(crate) struct Translation {
    pub graph: Graph,
    /// The weights whose variables the program writes, in the order in which they were given.
    pub updated: Vec<VariableId>,
}

/// Translates the main block. An input takes the place of a weight.
pub(crate) fn translate(program: &Program, weights: &Weights, ends: &GraphIo) -> Result<Translation> {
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
    for Output { name, variable, wanted } in &ends.outputs {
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
        graph.add_output(name, value);
    }
    let updated =
        weights.iter().map(|weight| weight.0).filter(|&variable| scope.is_written(variable)).collect();
    Ok(Translation { graph: scope.finish(), updated })
}
