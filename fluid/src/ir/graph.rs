//! The graph, its values and nodes, and side tables over them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use phi::ops::{PerResult, Role, Transfer};
use phi::{DenseTensor, Fact, Op, Place, Result};
use smallvec::SmallVec;

use super::labels::{Assignment, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ValueId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(u32);

pub(crate) type Operands = SmallVec<[ValueId; 4]>;

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Definition {
    Input,
    Constant,
    Result(NodeId),
}

/// A tensor that is defined once.
#[derive(Clone)]
pub(crate) struct Value {
    pub fact: Fact,
    pub definition: Definition,
    /// For an input, the place that the program declares. For a result, the accelerator if it is on one.
    pub place: Option<Place>,
    /// The equal value that a pass has put in its place.
    replacement: Option<ValueId>,
}

/// An operator applied to values.
#[derive(Clone)]
pub(crate) struct Node {
    pub op: Arc<dyn Op>,
    pub inputs: Operands,
    pub outputs: PerResult<ValueId>,
    pub origin: Origin,
    pub assignment: Assignment,
}

impl Node {
    /// The operands whose elements its kernel reads.
    pub fn data_inputs(&self) -> impl Iterator<Item = ValueId> {
        let inputs = self.inputs.iter().enumerate();
        inputs.filter(|&(operand, _)| self.op.role(operand) == Role::Data).map(|(_, &input)| input)
    }

    /// Whether it only gives its operand another shape, and so needs no kernel.
    pub fn is_pure_view(&self) -> bool {
        self.op.is_view() && !self.op.has_effects()
    }

    /// Whether it runs on one side. Views and loops instead work on tensors wherever those are.
    pub fn needs_a_side(&self) -> bool {
        // A transfer reads anywhere too, but it is queued on one of the accelerator's streams.
        let is_transfer = self.op.downcast::<Transfer>().is_some();
        is_transfer || !(self.op.reads_anywhere() || self.is_pure_view())
    }
}

/// An input or an output of a graph.
#[derive(Clone)]
pub(crate) struct Port {
    pub name: String,
    pub value: ValueId,
}

/// A program, or the body of a loop or a branch.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    values: Vec<Value>,
    nodes: Vec<Node>,
    /// The nodes that run.
    pub order: Vec<NodeId>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Graph {
    fn add_value(&mut self, fact: Fact, definition: Definition) -> ValueId {
        let id = ValueId(self.values.len() as u32);
        self.values.push(Value { fact, definition, place: None, replacement: None });
        id
    }

    pub fn add_input(&mut self, name: &str, fact: Fact) -> ValueId {
        let value = self.add_value(fact, Definition::Input);
        self.inputs.push(Port { name: name.to_owned(), value });
        value
    }

    pub fn add_output(&mut self, name: &str, value: ValueId) {
        self.outputs.push(Port { name: name.to_owned(), value });
    }

    pub fn add_constant(&mut self, tensor: DenseTensor) -> ValueId {
        self.add_value(tensor.into(), Definition::Constant)
    }

    /// Makes a node and infers its results. The caller gives it a place in the order.
    pub fn add_node(&mut self, op: Arc<dyn Op>, inputs: &[ValueId], origin: Origin) -> Result<NodeId> {
        let id = NodeId(self.nodes.len() as u32);
        let inferred = op.infer(&self.facts(inputs));
        let results = inferred.map_err(|error| error.context(list_operands(&self.facts(inputs))))?;
        let outputs = results.into_iter().map(|fact| self.add_value(fact, Definition::Result(id))).collect();
        self.nodes.push(Node {
            op,
            inputs: inputs.into(),
            outputs,
            origin,
            assignment: Assignment::default(),
        });
        Ok(id)
    }

    /// Adds a node at the end of the order, and returns its results.
    pub fn append(
        &mut self,
        op: Arc<dyn Op>,
        inputs: &[ValueId],
        origin: Origin,
    ) -> Result<PerResult<ValueId>> {
        let id = self.add_node(op, inputs, origin)?;
        self.order.push(id);
        Ok(self[id].outputs.clone())
    }

    /// Records that `new` takes the place of `old`. The users of `old` change once they are [redirected](Self::redirect).
    pub fn replace(&mut self, old: ValueId, new: ValueId) {
        self[old].replacement = Some(new);
    }

    /// The value that stands for this one after all replacements.
    pub fn resolve(&mut self, value: ValueId) -> ValueId {
        let mut latest = value;
        while let Some(next) = self[latest].replacement {
            latest = next;
        }
        // The whole chain now points at its end, so that it is walked only once.
        let mut link = value;
        while link != latest {
            link = self[link].replacement.replace(latest).unwrap_or(latest);
        }
        latest
    }

    /// Has a node read the replacements of its operands.
    pub fn redirect(&mut self, id: NodeId) {
        for operand in 0..self[id].inputs.len() {
            self[id].inputs[operand] = self.resolve(self[id].inputs[operand]);
        }
    }

    /// Has the graph give the replacements of its outputs.
    pub fn redirect_outputs(&mut self) {
        for index in 0..self.outputs.len() {
            self.outputs[index].value = self.resolve(self.outputs[index].value);
        }
    }

    /// Drops the nodes that nothing depends on, and returns how often each value is used by the rest.
    pub fn remove_dead_nodes(&mut self) -> PerValue<usize> {
        let mut uses = PerValue::<usize>::default();
        for output in &self.outputs {
            uses[output.value] += 1;
        }
        let mut live = Vec::with_capacity(self.order.len());
        for &id in self.order.iter().rev() {
            let node = &self[id];
            if node.op.has_effects() || node.outputs.iter().any(|&output| uses[output] > 0) {
                live.push(id);
                for &input in &node.inputs {
                    uses[input] += 1;
                }
            }
        }
        live.reverse();
        self.order = live;
        uses
    }

    pub fn facts(&self, values: &[ValueId]) -> SmallVec<[&Fact; 4]> {
        values.iter().map(|&value| &self[value].fact).collect()
    }

    pub fn constant(&self, value: ValueId) -> Option<&DenseTensor> {
        self[value].fact.value.as_ref()
    }

    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        if let Definition::Result(node) = self[value].definition { Some(node) } else { None }
    }

    /// The nodes in order.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = &Node> + ExactSizeIterator {
        self.order.iter().map(|&id| &self[id])
    }

    /// The values that a call has: the inputs, and then the results of each node in order.
    pub fn computed_values(&self) -> impl Iterator<Item = ValueId> {
        let results = self.nodes().flat_map(|node| node.outputs.iter().copied());
        self.inputs.iter().map(|input| input.value).chain(results)
    }

    /// Every value that was ever made.
    pub fn values(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.values.len() as u32).map(ValueId)
    }
}

/// The line of an error that shows an operator's first few operands.
pub(crate) fn list_operands(operands: &[&Fact]) -> String {
    let shown: Vec<_> = operands.iter().take(6).map(ToString::to_string).collect();
    format!("with the operands {}", shown.join(", "))
}

macro_rules! index_by {
    ($id:ty, $arena:ident, $item:ty) => {
        impl Index<$id> for Graph {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$arena[id.0 as usize]
            }
        }

        impl IndexMut<$id> for Graph {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$arena[id.0 as usize]
            }
        }
    };
}

index_by!(ValueId, values, Value);
index_by!(NodeId, nodes, Node);

/// A side table. Every value has an entry, which starts as the default.
#[derive(Default)]
pub(crate) struct PerValue<T> {
    entries: Vec<T>,
    default: T,
}

impl<T> Index<ValueId> for PerValue<T> {
    type Output = T;

    fn index(&self, id: ValueId) -> &T {
        self.entries.get(id.0 as usize).unwrap_or(&self.default)
    }
}

impl<T: Default> IndexMut<ValueId> for PerValue<T> {
    fn index_mut(&mut self, id: ValueId) -> &mut T {
        let index = id.0 as usize;
        if index >= self.entries.len() {
            self.entries.resize_with(index + 1, T::default);
        }
        &mut self.entries[index]
    }
}
