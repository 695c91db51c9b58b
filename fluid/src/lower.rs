//! From a graph to a list of prepared kernels over numbered slots.

use std::ops::Range;
use std::sync::Arc;

use phi::ops::Role;
use phi::registry::{self, Choice, Site};
use phi::{Context, DType, DenseTensor, DeviceContext, Op, Result};
use smallvec::SmallVec;

use crate::ir::{Graph, Node, Origin, PerValue, ValueId};

/// Where a call keeps a tensor. The inputs come first, then the results of each step in turn.
pub(crate) type Slot = usize;

#[derive(Clone)]
pub(crate) enum Operand {
    Slot(Slot),
    /// Hollow if the step's kernel has its own copy.
    Constant(DenseTensor),
}

impl Operand {
    pub fn slot(&self) -> Option<Slot> {
        if let Self::Slot(slot) = *self { Some(slot) } else { None }
    }

    pub fn tensor<'a>(&'a self, slots: &'a [DenseTensor]) -> &'a DenseTensor {
        match self {
            Self::Slot(slot) => &slots[*slot],
            Self::Constant(tensor) => tensor,
        }
    }
}

pub(crate) struct Step {
    pub op: Arc<dyn Op>,
    pub choice: Choice,
    pub inputs: Vec<Operand>,
    pub outputs: Range<Slot>,
    pub origin: Origin,
}

impl Step {
    /// The slots that it reads, and what it needs of each.
    pub fn reads(&self) -> impl Iterator<Item = (Slot, Role)> + '_ {
        self.inputs.iter().enumerate().filter_map(|(index, input)| Some((input.slot()?, self.op.role(index))))
    }

    pub fn operands<'a>(&'a self, slots: &'a [DenseTensor]) -> SmallVec<[&'a DenseTensor; 8]> {
        self.inputs.iter().map(|input| input.tensor(slots)).collect()
    }
}

pub(crate) struct Lowered {
    pub steps: Vec<Step>,
    /// The element type in each slot.
    pub dtypes: Vec<DType>,
    pub outputs: Vec<Operand>,
}

/// Prepares a kernel for each node: the best there is if `tuned`, and otherwise the reference.
///
/// It consumes the graph, so that each weight is freed as soon as its last kernel has packed it.
pub(crate) fn lower(mut graph: Graph, context: &DeviceContext, tuned: bool) -> Result<Lowered> {
    let mut slots = PerValue::<Option<Slot>>::default();
    let mut dtypes = Vec::new();
    let results = graph.nodes().flat_map(|node| node.outputs.iter().copied());
    for value in graph.inputs.iter().map(|&(_, input)| input).chain(results) {
        slots[value] = Some(dtypes.len());
        dtypes.push(graph[value].fact.dtype);
    }
    let operand = |graph: &Graph, value: ValueId| match (slots[value], graph.constant(value)) {
        (Some(slot), _) => Ok(Operand::Slot(slot)),
        (None, Some(tensor)) => Ok(Operand::Constant(tensor.clone())),
        (None, None) => Err(phi::error!(Fatal, "{value:?} is used but never defined")),
    };
    let outputs = graph.outputs.iter().map(|&(_, output)| operand(&graph, output)).collect::<Result<_>>()?;

    let mut uses = PerValue::<usize>::default();
    graph.nodes().flat_map(|node| &node.inputs).for_each(|&input| uses[input] += 1);
    let (mut steps, mut next_slot) = (Vec::new(), graph.inputs.len());
    for id in std::mem::take(&mut graph.order) {
        let Node { op, inputs: values, outputs, origin } = graph[id].clone();
        let choice = match tuned {
            true => registry::choose(&op, &Site { inputs: &graph.facts(&values), context }),
            false => Ok(Choice::reference(op.clone())),
        };
        let choice = choice.context(|| format!("in {origin}"))?;
        let mut inputs = Vec::new();
        for (index, &value) in values.iter().enumerate() {
            inputs.push(match operand(&graph, value)? {
                Operand::Constant(tensor) if choice.kernel.absorbs(index) => {
                    Operand::Constant(tensor.hollow())
                }
                other => other,
            });
            uses[value] -= 1;
            if uses[value] == 0 {
                graph[value].fact.value = None;
            }
        }
        steps.push(Step { op, choice, inputs, outputs: next_slot..next_slot + outputs.len(), origin });
        next_slot += outputs.len();
    }
    Ok(Lowered { steps, dtypes, outputs })
}
