//! Copying each value, at most once, to the sides that read it.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use phi::ops::{Role, Side, Transfer, TransferKind};
use phi::{Backend, Op, Result};

use crate::ir::{Graph, Node, NodeId, Origin, PerValue, ValueId};
use crate::target::Target;

/// The `place` pass.
pub(crate) fn insert_transfers(graph: &mut Graph, target: &Target) -> Result<()> {
    if !target.has_accelerator() {
        return Ok(());
    }
    let Demands { wanted, node_sides } = Demands::of(graph);
    let order = std::mem::take(&mut graph.order);
    let mut mover = Mover { graph, target, wanted, sides: PerValue::default(), copies: PerValue::default() };
    mover.feed_inputs()?;
    for (id, side) in order.into_iter().zip(node_sides) {
        mover.visit(id, side)?;
    }
    // A block's outputs stay where they are, since the next run of a loop may want them there.
    if !target.is_block {
        mover.fetch_outputs()?;
    }
    // A declared input has got its `data` node even if only operators that read anywhere use it.
    if target.optimize {
        graph.remove_dead_nodes();
    }
    Ok(())
}

/// One item for each side.
#[derive(Clone, Copy, Default)]
struct PerSide<T> {
    host: T,
    accelerator: T,
}

impl<T> Index<Side> for PerSide<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        if side == Side::Host { &self.host } else { &self.accelerator }
    }
}

impl<T> IndexMut<Side> for PerSide<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        if side == Side::Host { &mut self.host } else { &mut self.accelerator }
    }
}

/// Where the nodes of a graph need its values.
struct Demands {
    wanted: PerValue<PerSide<bool>>,
    /// For each node in order, the side on which it reads its data, if that matters.
    node_sides: Vec<Option<Side>>,
}

impl Demands {
    fn of(graph: &Graph) -> Self {
        let mut demands = Self { wanted: PerValue::default(), node_sides: Vec::new() };
        for node in graph.nodes().rev() {
            let side = demands.side_of(node);
            for (operand, &input) in node.inputs.iter().enumerate() {
                if let Some(side) = operand_side(node, operand, side) {
                    demands.wanted[input][side] = true;
                }
            }
            demands.node_sides.push(side);
        }
        demands.node_sides.reverse();
        demands
    }

    /// A view goes where all its users are, so that its operand's one copy there serves it too.
    fn side_of(&self, node: &Node) -> Option<Side> {
        if node.needs_a_side() {
            return Some(node.assignment.side);
        }
        if node.op.reads_anywhere() {
            return None;
        }
        match self.wanted[node.outputs[0]] {
            PerSide { host: true, accelerator: false } => Some(Side::Host),
            PerSide { host: false, accelerator: true } => Some(Side::Accelerator),
            _ => None,
        }
    }
}

/// The side on which a node that is on `node_side` needs an operand, if that matters.
fn operand_side(node: &Node, operand: usize, node_side: Option<Side>) -> Option<Side> {
    match node.op.role(operand) {
        Role::Attribute => Some(Side::Host),
        Role::Data if !node.op.reads_anywhere() => node_side,
        Role::Data | Role::Shape => None,
    }
}

/// How values whose place is known only in a call are brought to a side.
#[derive(Clone, Copy, PartialEq)]
enum Feeding {
    OneByOne,
    AsOneList,
}

/// A graph while its order is rebuilt with transfers in it.
struct Mover<'a> {
    graph: &'a mut Graph,
    target: &'a Target,
    wanted: PerValue<PerSide<bool>>,
    /// Where each value is, unless only a call can tell.
    sides: PerValue<Option<Side>>,
    /// What stands for each value on each side.
    copies: PerValue<PerSide<Option<ValueId>>>,
}

impl Mover<'_> {
    fn set_side(&mut self, value: ValueId, side: Option<Side>) {
        self.sides[value] = side;
        if side == Some(Side::Accelerator) {
            self.graph[value].place = Some(self.target.context.place().clone());
        }
    }

    /// Appends a transfer, and returns its results.
    fn transfer(&mut self, kind: TransferKind, to: Side, values: &[ValueId]) -> Result<Vec<ValueId>> {
        let op = Transfer { kind, to };
        let origin = Origin::named(op.name());
        let id = self.graph.add_node(Arc::new(op), values, origin)?;
        // A copy in either direction is queued on one of the accelerator's streams.
        self.graph[id].assignment.side = Side::Accelerator;
        self.graph.order.push(id);

        let results = self.graph[id].outputs.to_vec();
        for &result in &results {
            self.set_side(result, Some(to));
        }
        Ok(results)
    }

    /// Brings the inputs to the sides that want them.
    fn feed_inputs(&mut self) -> Result<()> {
        let inputs: Vec<_> = self.graph.inputs.iter().map(|input| input.value).collect();
        let mut undeclared = Vec::new();
        for input in inputs {
            let Some(side) = self.declared_side(input) else {
                undeclared.push(input);
                continue;
            };
            // After its `data` node, an input is known to be where it was declared.
            let data = self.transfer(TransferKind::Data, side, &[input])?[0];
            self.wanted[data] = self.wanted[input];
            self.distribute(&[data], Feeding::OneByOne)?;
            self.copies[input] = self.copies[data];
        }
        let feeding = if self.target.is_block { Feeding::AsOneList } else { Feeding::OneByOne };
        self.distribute(&undeclared, feeding)
    }

    /// The side that the program declares for an input. Another accelerator's place says nothing about this machine.
    fn declared_side(&self, input: ValueId) -> Option<Side> {
        let place = self.graph[input].place.as_ref()?;
        if !place.is_accelerator() {
            Some(Side::Host)
        } else if place == self.target.context.place() {
            Some(Side::Accelerator)
        } else {
            None
        }
    }

    /// Brings new values to the sides that want them. Moving them at once lets the copies overlap other work.
    fn distribute(&mut self, values: &[ValueId], feeding: Feeding) -> Result<()> {
        for to in [Side::Host, Side::Accelerator] {
            let mut anywhere = Vec::new();
            for &value in values {
                match self.sides[value] {
                    Some(from) if !self.needs_copy(from, to) => self.copies[value][to] = Some(value),
                    _ if !self.wanted[value][to] => {}
                    Some(_) => {
                        self.copies[value][to] = Some(self.transfer(TransferKind::Memcpy, to, &[value])?[0])
                    }
                    None => anywhere.push(value),
                }
            }
            let group_len = if feeding == Feeding::AsOneList { usize::MAX } else { 1 };
            for group in anywhere.chunks(group_len) {
                self.shadow_feed(group, to)?;
            }
        }
        Ok(())
    }

    fn needs_copy(&self, from: Side, to: Side) -> bool {
        Backend::from(self.target.place_of(to)).needs_move_from(self.target.place_of(from))
    }

    /// Brings values that may be anywhere to one side.
    fn shadow_feed(&mut self, values: &[ValueId], to: Side) -> Result<()> {
        let kind = if values.len() > 1 { TransferKind::ShadowFeedTensors } else { TransferKind::ShadowFeed };
        let copies = self.transfer(kind, to, values)?;
        for (&value, copy) in values.iter().zip(copies) {
            self.copies[value][to] = Some(copy);
        }
        Ok(())
    }

    /// Appends a node, reading the copies on its side, and then the transfers of its results.
    fn visit(&mut self, id: NodeId, side: Option<Side>) -> Result<()> {
        let mut node = self.graph[id].clone();
        for operand in 0..node.inputs.len() {
            // A constant has no copies in the graph: the builder puts it where its reader is.
            if let Some(side) = operand_side(&node, operand, side)
                && let Some(copy) = self.copies[node.inputs[operand]][side]
            {
                node.inputs[operand] = copy;
            }
        }

        let result_side = match node.op.downcast::<Transfer>() {
            Some(transfer) => Some(transfer.to),
            None if node.op.is_view() => side.or(self.sides[node.inputs[0]]),
            None => side,
        };
        if node.is_pure_view() {
            node.assignment.side = result_side.unwrap_or(Side::Accelerator);
        }
        let outputs = node.outputs.clone();
        for &output in &outputs {
            self.set_side(output, result_side);
        }
        self.graph[id] = node;
        self.graph.order.push(id);
        self.distribute(&outputs, Feeding::AsOneList)
    }

    /// Brings the outputs to the host, except those that `shadow_output` keeps on the accelerator.
    fn fetch_outputs(&mut self) -> Result<()> {
        for index in 0..self.graph.outputs.len() {
            let output = self.graph.outputs[index].value;
            if self.sides[output] != Some(Side::Accelerator) || self.is_shadow_output(output) {
                continue;
            }
            let fetched = match self.copies[output].host {
                Some(copy) => copy,
                None => self.transfer(TransferKind::Memcpy, Side::Host, &[output])?[0],
            };
            self.copies[output].host = Some(fetched);
            self.graph.outputs[index].value = fetched;
        }
        Ok(())
    }

    fn is_shadow_output(&self, value: ValueId) -> bool {
        let Some(producer) = self.graph.producer(value) else { return false };
        matches!(self.graph[producer].op.downcast(), Some(Transfer { kind: TransferKind::ShadowOutput, .. }))
    }
}
