//! What each variable holds so far. Legacy programs write a variable more than once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use phi::ops::Cast;
use phi::{Context, DType, DenseTensor, Fact, Result, bail, enforce, enforce_le};

use super::SourceOp;
use crate::format::{MAX_BLOCK_DEPTH, Program, VariableId};
use crate::ir::{Graph, Operands, Origin, ValueId};

/// Loops in loops could otherwise be translated an exponential number of times.
const MAX_REWINDS: usize = 1024;

pub(super) struct Scope<'a> {
    pub program: &'a Program,
    current: Frame,
    /// The blocks around the current one, outermost first.
    outer: Vec<Frame>,
    /// The blocks that have been translated, in order and as a set.
    entered: (Vec<usize>, HashSet<usize>),
    rewinds: usize,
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

/// A variable of a block, and the value that it starts with.
pub(super) struct Argument {
    pub variable: VariableId,
    pub value: ValueId,
    /// Whether the block may rely on that value's rank.
    pub keeps_rank: bool,
}

impl Frame {
    pub fn output(&self, index: usize) -> &Fact {
        &self.graph[self.graph.outputs[index].value].fact
    }

    pub fn cast_output(&mut self, index: usize, dtype: DType) -> Result<()> {
        if index < self.graph.outputs.len() && self.output(index).dtype != dtype {
            let value = self.graph.outputs[index].value;
            self.graph.outputs[index].value =
                self.graph.append(Arc::new(Cast(dtype)), &[value], Origin::named("cast"))?[0];
        }
        Ok(())
    }

    pub fn reads_argument(&self, index: usize) -> bool {
        self.graph.nodes().any(|node| node.inputs.contains(&self.graph.inputs[index].value))
    }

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
        let (current, outer, entered, rewinds, written) = Default::default();
        Self { program, current, outer, entered, rewinds, written }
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
        // A legacy array exists from its declaration on.
        if let Some(dtype) = variable.array.filter(|_| !self.current.bindings.contains_key(&id)) {
            let empty = self.current.graph.add_constant(DenseTensor::zeros(dtype, &[0])?);
            self.define(id, empty);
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
        self.current.bindings.insert(id, values.into());
        Ok(())
    }

    pub fn translate_block(&mut self, block: usize) -> Result<()> {
        let is_new = block < self.program.blocks.len() && self.entered.1.insert(block);
        self.entered.0.push(block);
        enforce!(is_new, InvalidArgument, "block {block} is missing, or belongs to two operators");
        for operation in &self.program.blocks[block].operations {
            phi::scope::checkpoint()?;
            let origin =
                Origin { position: Some((operation.index, block)), ..Origin::named(&operation.name) };
            SourceOp::translate(self, operation, origin.clone()).context(|| format!("in {origin}"))?;
        }
        Ok(())
    }

    /// Translates a nested block, or an empty one. Its `arguments` start as these values, and the variables `yielded` are
    /// outputs of its graph after any that it yields itself.
    pub fn nested(
        &mut self,
        block: Option<usize>,
        arguments: &[Argument],
        yielded: &[VariableId],
    ) -> Result<Frame> {
        enforce_le!(
            self.outer.len() + 1,
            MAX_BLOCK_DEPTH,
            ResourceExhausted,
            "blocks nest deeper than the limit"
        );
        let mut frame = Frame::default();
        for &Argument { variable, value, keeps_rank } in arguments {
            let input = frame.add_argument(&self.program.variables[variable].name, self.graph(), value);
            frame.graph[input].fact.shape.take_if(|_| !keeps_rank);
            frame.bindings.insert(variable, [input][..].into());
        }
        self.outer.push(std::mem::replace(&mut self.current, frame));
        block.map_or(Ok(()), |block| self.translate_block(block))?;
        for &variable in yielded {
            let value = self.read_tensor(variable)?;
            self.current.graph.add_output(&self.program.variables[variable].name, value);
        }
        Ok(std::mem::replace(&mut self.current, self.outer.pop().unwrap_or_default()))
    }

    /// Where [`Self::rewind`] can go back to.
    pub fn mark(&self) -> usize {
        self.entered.0.len()
    }

    /// Lets the blocks since a mark be translated again.
    pub fn rewind(&mut self, mark: usize) -> Result<()> {
        self.rewinds += 1;
        enforce!(
            self.rewinds <= MAX_REWINDS,
            ResourceExhausted,
            "the types and ranks in the loops do not settle"
        );
        self.entered.0.drain(mark..).for_each(|block| _ = self.entered.1.remove(&block));
        Ok(())
    }

    pub fn is_nested(&self) -> bool {
        !self.outer.is_empty()
    }
}
