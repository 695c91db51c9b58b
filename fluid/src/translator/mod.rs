//! From a program as a file has it to the IR.
//!
//! Each operator has one function for both formats, listed in a table of [`Import`]s beside it.

mod attribute;
mod import;
mod ops;
mod source_op;

use std::collections::{BTreeMap, HashSet};

use import::Import;
use phi::{Context, Fact, Result, bail, enforce};
use source_op::SourceOp;

use crate::format::weights::Weights;
use crate::format::{Program, VariableId};
use crate::ir::{Graph, Operands, Origin};

/// Fails with a list of all the operators that cannot be translated.
pub(crate) fn check_support(program: &Program) -> Result<()> {
    let mut missing = BTreeMap::<&str, usize>::new();
    for operation in program.blocks.iter().flatten() {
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
    let bindings = program.variables.iter().map(|_| Binding::default()).collect();
    let mut scope = Scope { program, graph: Graph::default(), bindings };
    for (variable, tensor) in weights {
        scope.bindings[variable].values = Some([scope.graph.add_constant(tensor)][..].into());
    }
    let mut names = HashSet::new();
    for &id in &program.inputs {
        let variable = &program.variables[id];
        enforce!(names.insert(&variable.name), InvalidArgument, "two inputs are named {:?}", variable.name);
        // Declared extents are hints: published models are fed larger images than they declare.
        let declared = variable.tensor()?;
        let fact = Fact::new(declared.dtype, declared.shape.iter().map(|_| None));
        scope.bindings[id].values = Some([scope.graph.add_input(&variable.name, fact)][..].into());
    }
    for operation in &program.blocks[0] {
        let origin = Origin { name: operation.name.as_str().into(), index: operation.index, block: 0 };
        SourceOp::translate(&mut scope, operation, origin.clone()).context(|| format!("in {origin}"))?;
    }
    for (name, variable) in &program.outputs {
        let [value] = scope.read(*variable)?[..] else {
            bail!(Unimplemented, "the output {name:?} is a list")
        };
        scope.graph.outputs.push((name.clone(), value));
    }
    Ok(scope.graph)
}

/// What each variable holds so far. Legacy programs write a variable more than once.
struct Scope<'a> {
    program: &'a Program,
    graph: Graph,
    bindings: Vec<Binding>,
}

#[derive(Default)]
struct Binding {
    /// A PIR value can be a list of tensors.
    values: Option<Operands>,
    was_read: bool,
}

impl Scope<'_> {
    fn read(&mut self, variable: VariableId) -> Result<Operands> {
        let (binding, name) = (&mut self.bindings[variable], &self.program.variables[variable].name);
        binding.was_read = true;
        let Some(values) = &binding.values else {
            bail!(InvalidArgument, "{name:?} is read, but is not an input, a weight or a result of inference")
        };
        Ok(values.clone())
    }

    fn write(&mut self, id: VariableId, values: &[crate::ir::ValueId]) -> Result<()> {
        let (binding, variable) = (&mut self.bindings[id], &self.program.variables[id]);
        let is_state = variable.stored && binding.was_read;
        enforce!(!is_state, Unimplemented, "the program updates its parameter {:?}", variable.name);
        binding.values = Some(values.into());
        Ok(())
    }
}
