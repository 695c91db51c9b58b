//! Moving each value, at most once, to the sides that read it.

use std::sync::Arc;

use phi::kernel::PrepareContext;
use phi::ops::{Role, Side, Transfer, TransferKind};
use phi::registry::{self, SelectedKernel};
use phi::{Backend, Op, Place, Result};

use super::choose::needs_a_side;
use crate::ir::{Graph, Node, NodeId, Origin, PerValue, ValueId};
use crate::lower::Target;

const SIDES: [Side; 2] = [Side::Host, Side::Accelerator];

pub(super) fn insert_transfers(graph: &mut Graph, target: &Target) -> Result<()> {
    let (wanted, sides) = demands(graph);
    let order = std::mem::take(&mut graph.order);
    let mut mover = Mover { graph, target, wanted, sides: PerValue::default(), copies: PerValue::default() };
    mover.feed_inputs()?;
    for (id, side) in order.into_iter().zip(sides) {
        mover.visit(id, side)?;
    }
    mover.fetch_outputs()
}

/// The side on which a node needs an operand, if it matters. `own` is the side of the node.
fn demand(node: &Node, operand: usize, own: Option<Side>) -> Option<Side> {
    match node.op.role(operand) {
        Role::Attribute => Some(Side::Host),
        Role::Data if !node.op.reads_anywhere() => own,
        Role::Data | Role::Shape => None,
    }
}

fn side_of(node: &Node) -> Option<Side> {
    needs_a_side(&*node.op).then_some(if node.device_kernel.is_some() {
        Side::Accelerator
    } else {
        Side::Host
    })
}

/// The sides that want each value, and the side of each node in order.
///
/// A view goes where all its users are, so that its operand's one copy there serves it too.
fn demands(graph: &Graph) -> (PerValue<[bool; 2]>, Vec<Option<Side>>) {
    let (mut wanted, mut sides) = (PerValue::<[bool; 2]>::default(), Vec::new());
    for node in graph.nodes().rev() {
        let of_users = || match wanted[*node.outputs.first().filter(|_| !node.op.reads_anywhere())?] {
            [true, false] => Some(Side::Host),
            [false, true] => Some(Side::Accelerator),
            _ => None,
        };
        let side = side_of(node).or_else(of_users);
        for (operand, &input) in node.inputs.iter().enumerate() {
            demand(node, operand, side).into_iter().for_each(|side| wanted[input][side as usize] = true);
        }
        sides.push(side);
    }
    sides.reverse();
    (wanted, sides)
}

struct Mover<'a> {
    graph: &'a mut Graph,
    target: &'a Target,
    wanted: PerValue<[bool; 2]>,
    /// Where each value is, unless only a call can tell.
    sides: PerValue<Option<Side>>,
    /// What stands for each value on each side.
    copies: PerValue<[Option<ValueId>; 2]>,
}

impl Mover<'_> {
    fn place(&self, side: Side) -> &Place {
        if side == Side::Host { &Place::Cpu } else { self.target.context.place() }
    }

    fn settle(&mut self, value: ValueId, side: Option<Side>) {
        self.sides[value] = side;
        self.graph[value].place =
            (side == Some(Side::Accelerator)).then(|| self.target.context.place().clone());
    }

    fn transfer(&mut self, kind: TransferKind, to: Side, values: &[ValueId]) -> Result<Vec<ValueId>> {
        let op: Arc<dyn Op> = Arc::new(Transfer { kind, to });
        let kernel = registry::select(
            &op,
            &PrepareContext { inputs: &self.graph.facts(values), device: &self.target.context },
            phi::Precision::Exact,
        )?;
        let id = self.graph.add_node(op.clone(), values, Origin::named(op.name()))?;
        self.graph.order.push(id);
        self.graph[id].device_kernel = Some(Arc::new(kernel));
        let results = self.graph[id].outputs.to_vec();
        results.iter().for_each(|&result| self.settle(result, Some(to)));
        Ok(results)
    }

    /// An input that is declared to be on one of the two sides is known to be there after its `data` node.
    /// Any other declaration is about another machine, so that input's place is unknown.
    fn feed_inputs(&mut self) -> Result<()> {
        let inputs: Vec<_> = self.graph.inputs.iter().map(|&(_, input)| input).collect();
        let mut unknown = Vec::new();
        for input in inputs {
            let is_at = |place: &Place, side| {
                place == self.place(side) || (side == Side::Host && !place.is_accelerator())
            };
            let declared = self.graph[input]
                .place
                .as_ref()
                .and_then(|place| SIDES.into_iter().find(|&side| is_at(place, side)));
            let Some(side) = declared else {
                unknown.push(input);
                continue;
            };
            let data = self.transfer(TransferKind::Data, side, &[input])?[0];
            self.wanted[data] = self.wanted[input];
            self.spread(&[data], false)?;
            self.copies[input] = self.copies[data];
        }
        self.spread(&unknown, self.target.is_block)
    }

    /// Brings new values to the sides that want them. Moving them at once lets the copies overlap other work.
    fn spread(&mut self, values: &[ValueId], as_list: bool) -> Result<()> {
        for to in SIDES {
            let mut unknown = Vec::new();
            for &value in values {
                self.copies[value][to as usize] = match self.sides[value] {
                    Some(side) if !Backend::from(self.place(to)).needs_move_from(self.place(side)) => {
                        Some(value)
                    }
                    _ if !self.wanted[value][to as usize] => None,
                    Some(_) => Some(self.transfer(TransferKind::Memcpy, to, &[value])?[0]),
                    None => {
                        unknown.push(value);
                        None
                    }
                };
            }
            for group in unknown.chunks(if as_list { usize::MAX } else { 1 }) {
                let kind =
                    if group.len() > 1 { TransferKind::ShadowFeedTensors } else { TransferKind::ShadowFeed };
                let copies = self.transfer(kind, to, group)?;
                group
                    .iter()
                    .zip(copies)
                    .for_each(|(&value, copy)| self.copies[value][to as usize] = Some(copy));
            }
        }
        Ok(())
    }

    fn visit(&mut self, id: NodeId, side: Option<Side>) -> Result<()> {
        let mut node = self.graph[id].clone();
        // A constant has no place in the graph: lowering puts it where its reader is.
        for operand in 0..node.inputs.len() {
            let copy = demand(&node, operand, side)
                .and_then(|side| self.copies[node.inputs[operand]][side as usize]);
            node.inputs[operand] = copy.unwrap_or(node.inputs[operand]);
        }
        let result_side = match node.op.downcast::<Transfer>() {
            Some(transfer) => Some(transfer.to),
            None if node.op.is_view() => side.or(self.sides[node.inputs[0]]),
            None => side,
        };
        if node.op.is_view() && !node.op.has_effects() && result_side != Some(Side::Host) {
            node.device_kernel = Some(Arc::new(SelectedKernel::reference(node.op.clone())));
        }
        node.outputs.iter().for_each(|&output| self.settle(output, result_side));
        let outputs = node.outputs.clone();
        self.graph[id] = node;
        self.graph.order.push(id);
        self.spread(&outputs, true)
    }

    /// A block's outputs stay where they are, as do those of `shadow_output`.
    fn fetch_outputs(&mut self) -> Result<()> {
        for index in (0..self.graph.outputs.len()).filter(|_| !self.target.is_block) {
            let output = self.graph.outputs[index].1;
            let transfer =
                self.graph.producer(output).and_then(|id| self.graph[id].op.downcast::<Transfer>());
            if self.sides[output] == Some(Side::Accelerator)
                && transfer.is_none_or(|op| op.kind != TransferKind::ShadowOutput)
            {
                let fetched = match self.copies[output][Side::Host as usize] {
                    Some(copy) => copy,
                    None => self.transfer(TransferKind::Memcpy, Side::Host, &[output])?[0],
                };
                self.copies[output][Side::Host as usize] = Some(fetched);
                self.graph.outputs[index].1 = fetched;
            }
        }
        Ok(())
    }
}
