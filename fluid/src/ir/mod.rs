//! The intermediate representation: SSA values and nodes in arenas, with typed ids.
//!
//! The verifier checks these invariants:
//! - A node's operands are inputs, constants, or results of nodes earlier in [`Graph::order`].
//! - A result's fact agrees with what its operator's rules give.
//! - A constant that is used has its value.
//!
//! Order is kept apart from the arenas, so that a rewrite never moves or renumbers anything.

mod dot;
mod fold;
mod print;
mod verify;

use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

pub(crate) use fold::fold;
use phi::ops::PerResult;
use phi::{DenseTensor, Fact, Op, Result};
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
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Arc<dyn Op>,
    pub inputs: Operands,
    pub outputs: PerResult<ValueId>,
    pub origin: Origin,
}

/// The operator in the user's file that a node comes from.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub name: Arc<str>,
    pub index: usize,
    pub block: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (op {} of block {})", self.name, self.index, self.block)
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
        self.values.push(Value { fact, definition });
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
        self.nodes.push(Node { op, inputs: inputs.into(), outputs, origin });
        Ok(id)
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
