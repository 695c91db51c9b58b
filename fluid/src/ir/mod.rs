//! The intermediate representation: SSA values and nodes in arenas, with typed ids.
//!
//! The verifier checks these invariants:
//! - A node's operands are inputs, constants, or results of nodes earlier in [`Graph::order`].
//! - A result's fact agrees with what its operator's rules give.
//! - A constant that is used has its value.
//!
//! Order is kept apart from the arenas, so that a rewrite never moves or renumbers anything.

mod control;
mod dot;
mod fold;
mod print;
mod verify;

use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

pub(crate) use control::Control;
pub(crate) use fold::fold;
use phi::device::Priority;
use phi::ops::PerResult;
use phi::registry::SelectedKernel;
use phi::{DenseTensor, Fact, Op, Place, Result};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ValueId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(u32);

pub(crate) type Operands = SmallVec<[ValueId; 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Definition {
    Input,
    Constant,
    Result(NodeId),
}

#[derive(Clone)]
pub(crate) struct Value {
    pub fact: Fact,
    pub definition: Definition,
    /// For an input, the place that the program declares. For a result, the accelerator if it is on one.
    pub place: Option<Place>,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Arc<dyn Op>,
    pub inputs: Operands,
    pub outputs: PerResult<ValueId>,
    pub origin: Origin,
    /// Present once the node has been placed on the accelerator. From then on no pass changes it.
    pub device_kernel: Option<Arc<SelectedKernel>>,
}

/// The operator in the user's file that a node comes from, and what else a rewritten node inherits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub name: Arc<str>,
    /// The index of the operator and of its block, unless the file does not have it as an operator.
    pub position: Option<(usize, usize)>,
    /// The stream that the program asks for.
    pub stream: Option<StreamName>,
    /// Why it is on the host although the executor has an accelerator.
    pub fallback: Option<Arc<str>>,
}

/// One of the streams that a call has on its accelerator.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StreamName {
    pub name: Arc<str>,
    pub priority: Priority,
}

impl Origin {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.position.map_or(Ok(()), |(index, block)| write!(f, " (op {index} of block {block})"))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Graph {
    values: Vec<Value>,
    nodes: Vec<Node>,
    /// The nodes that run.
    pub order: Vec<NodeId>,
    pub inputs: Vec<(String, ValueId)>,
    pub outputs: Vec<(String, ValueId)>,
}

impl Graph {
    fn add_value(&mut self, fact: Fact, definition: Definition) -> ValueId {
        self.values.push(Value { fact, definition, place: None });
        ValueId(self.values.len() as u32 - 1)
    }

    pub fn add_input(&mut self, name: &str, fact: Fact) -> ValueId {
        let value = self.add_value(fact, Definition::Input);
        self.inputs.push((name.to_owned(), value));
        value
    }

    pub fn add_constant(&mut self, tensor: DenseTensor) -> ValueId {
        self.add_value(tensor.into(), Definition::Constant)
    }

    /// Makes a node and infers its results. The caller gives it a place in the order.
    pub fn add_node(&mut self, op: Arc<dyn Op>, inputs: &[ValueId], origin: Origin) -> Result<NodeId> {
        let (id, operands) = (NodeId(self.nodes.len() as u32), self.facts(inputs));
        let facts = op.infer(&operands).map_err(|error| {
            let shown: Vec<_> = operands.iter().take(6).map(ToString::to_string).collect();
            error.context(format!("with the operands {}", shown.join(", ")))
        })?;
        drop(operands);
        let outputs = facts.into_iter().map(|fact| self.add_value(fact, Definition::Result(id))).collect();
        self.nodes.push(Node { op, inputs: inputs.into(), outputs, origin, device_kernel: None });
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

    /// Every value that was ever made.
    pub fn values(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.values.len() as u32).map(ValueId)
    }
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
        self.entries.resize_with(self.entries.len().max(id.0 as usize + 1), T::default);
        &mut self.entries[id.0 as usize]
    }
}
