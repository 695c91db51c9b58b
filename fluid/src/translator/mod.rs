//! From a program as a file has it to the IR.
//!
//! Each operator has one function for both formats, listed in a table of [`Import`]s beside it.

mod attribute;
mod import;
mod ops;
mod scope;
mod source_op;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use import::Import;
use phi::ops::{Side, Transfer, TransferKind};
use phi::{Fact, Result, enforce};
use scope::Scope;
use source_op::SourceOp;

use crate::format::weights::Weights;
use crate::format::{Output, Program};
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

pub(crate) fn translate(program: &Program, weights: Weights) -> Result<Graph> {
    enforce!(
        !program.outputs.is_empty(),
        InvalidArgument,
        "the program has no outputs: export it for inference"
    );
    let mut scope = Scope::new(program);
    for (variable, tensor) in weights {
        let constant = scope.graph_mut().add_constant(tensor);
        scope.write(variable, &[constant])?;
    }
    let mut names = HashSet::new();
    for &id in &program.inputs {
        let variable = &program.variables[id];
        enforce!(names.insert(&variable.name), InvalidArgument, "two inputs are named {:?}", variable.name);
        // Declared extents are hints: published models are fed larger images than they declare.
        let declared = variable.tensor()?;
        let input = scope
            .graph_mut()
            .add_input(&variable.name, Fact::new(declared.dtype, declared.shape.iter().map(|_| None)));
        scope.graph_mut()[input].place = variable.place.clone();
        scope.write(id, &[input])?;
    }
    scope.translate_block(0)?;
    for Output { name, variable, is_shadow } in &program.outputs {
        let (mut value, graph) = (scope.read_tensor(*variable)?, scope.graph_mut());
        if *is_shadow {
            let op = Transfer { kind: TransferKind::ShadowOutput, to: Side::Accelerator };
            value = graph.append(Arc::new(op), &[value], Origin::named("shadow_output"))?[0];
        }
        graph.outputs.push((name.clone(), value));
    }
    Ok(scope.finish())
}
