//! What each variable holds so far. Legacy programs write a variable more than once.

use std::collections::{HashMap, HashSet};

use phi::{Context, Fact, Result, bail, enforce, enforce_le};

use super::SourceOp;
use crate::format::{MAX_BLOCK_DEPTH, Program, VariableId};
use crate::ir::{Graph, Operands, Origin, ValueId};

pub(super) struct Scope<'a> {
    pub program: &'a Program,
    current: Frame,
    /// The blocks around the current one, outermost first.
    outer: Vec<Frame>,
    entered: HashSet<usize>,
    written: HashSet<VariableId>,
}

/// One block's graph, while it is built.
#[derive(Default)]
pub(super) struct Frame {
    pub graph: Graph,
    /// A PIR value can be a list of tensors.
    bindings: HashMap<VariableId, Operands>,
    /// For each input of the graph, the value in the block around it that is passed.
    pub arguments: Vec<ValueId>,
}

impl Frame {
    /// An input for a value of the block around it. Extents are left open, as a loop may change them.
    fn add_argument(&mut self, name: &str, around: &Graph, value: ValueId) -> ValueId {
        let fact = &around[value].fact;
        let shape = fact.shape.as_ref().map(|shape| shape.iter().map(|_| None).collect());
        self.arguments.push(value);
        self.graph.add_input(name, Fact { dtype: fact.dtype, shape, value: None })
    }

    fn capture(&mut self, variable: VariableId, name: &str, around: &Frame) {
        let Some(values) = around.bindings.get(&variable).filter(|_| !self.bindings.contains_key(&variable))
        else {
            return;
        };
        let capture = |&value: &ValueId| match around.graph.constant(value) {
            Some(tensor) => self.graph.add_constant(tensor.clone()),
            None => self.add_argument(name, &around.graph, value),
        };
        let captured = values.iter().map(capture).collect();
        self.bindings.insert(variable, captured);
    }
}

impl<'a> Scope<'a> {
    pub fn new(program: &'a Program) -> Self {
        let (current, outer, entered, written) = Default::default();
        Self { program, current, outer, entered, written }
    }

    pub fn graph(&self) -> &Graph {
        &self.current.graph
    }

    pub fn graph_mut(&mut self) -> &mut Graph {
        &mut self.current.graph
    }

    pub fn finish(self) -> Graph {
        self.current.graph
    }

    /// Gives a variable the value that it starts with.
    pub fn define(&mut self, variable: VariableId, value: ValueId) {
        self.current.bindings.insert(variable, [value][..].into());
    }

    pub fn is_written(&self, variable: VariableId) -> bool {
        self.written.contains(&variable)
    }

    pub fn is_bound(&self, variable: VariableId) -> bool {
        self.outer.iter().chain([&self.current]).any(|frame| frame.bindings.contains_key(&variable))
    }

    pub fn read(&mut self, id: VariableId) -> Result<Operands> {
        let variable = &self.program.variables[id];

        if !self.current.bindings.contains_key(&id) {
            let frames = self.outer.iter_mut().chain([&mut self.current]);
            frames.reduce(|around, frame| {
                frame.capture(id, &variable.name, around);
                frame
            });
        }
        let Some(values) = self.current.bindings.get(&id) else {
            bail!(
                InvalidArgument,
                "{:?} is read, but is not an input, a weight or a result of inference",
                variable.name
            )
        };
        Ok(values.clone())
    }

    pub fn read_tensor(&mut self, id: VariableId) -> Result<ValueId> {
        let [value] = self.read(id)?[..] else {
            bail!(Unimplemented, "{:?} is a list, not one tensor", self.program.variables[id].name)
        };
        Ok(value)
    }

    pub fn write(&mut self, id: VariableId, values: &[ValueId]) -> Result<()> {
        let name = &self.program.variables[id].name;
        let is_nested_update = self.is_nested() && self.program.variables[id].stored;
        enforce!(!is_nested_update, Unimplemented, "a block updates the parameter {name:?}");
        self.written.insert(id);
        // A legacy loop has made an argument of each outer variable that it writes. PIR's cannot be seen outside.
        let is_outer = self.outer.iter().any(|frame| frame.bindings.contains_key(&id));
        let is_lost = is_outer && self.program.format == crate::format::Format::Pir;
        enforce!(!is_lost, Unimplemented, "a block changes the outer value {name:?} in place");
        self.current.bindings.insert(id, values.into());
        Ok(())
    }

    pub fn translate_block(&mut self, block: usize) -> Result<()> {
        let is_new = block < self.program.blocks.len() && self.entered.insert(block);
        enforce!(is_new, InvalidArgument, "block {block} is missing, or belongs to two operators");
        for operation in &self.program.blocks[block].operations {
            let origin =
                Origin { position: Some((operation.index, block)), ..Origin::named(&operation.name) };
            SourceOp::translate(self, operation, origin.clone()).context(|| format!("in {origin}"))?;
        }
        Ok(())
    }

    /// Translates a nested block. Its `arguments` start as these values, and the variables `yielded` are
    /// outputs of its graph after any that it yields itself.
    pub fn nested(
        &mut self,
        block: usize,
        arguments: &[(VariableId, ValueId)],
        yielded: &[VariableId],
    ) -> Result<Frame> {
        enforce_le!(
            self.outer.len() + 1,
            MAX_BLOCK_DEPTH,
            ResourceExhausted,
            "blocks nest deeper than the limit"
        );
        let mut frame = Frame::default();
        for &(variable, value) in arguments {
            let input = frame.add_argument(&self.program.variables[variable].name, self.graph(), value);
            frame.bindings.insert(variable, [input][..].into());
        }
        self.outer.push(std::mem::replace(&mut self.current, frame));
        self.translate_block(block)?;
        for &variable in yielded {
            let value = self.read_tensor(variable)?;
            self.current.graph.outputs.push((self.program.variables[variable].name.clone(), value));
        }
        Ok(std::mem::replace(&mut self.current, self.outer.pop().unwrap_or_default()))
    }

    pub fn is_nested(&self) -> bool {
        !self.outer.is_empty()
    }
}
