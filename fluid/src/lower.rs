//! From a graph to a list of prepared kernels over numbered slots.

use std::ops::Range;
use std::sync::Arc;

use phi::device::Priority;
use phi::kernel::PrepareContext;
use phi::ops::{Role, Side, Transfer};
use phi::registry::{self, SelectedKernel};
use phi::{Context, DType, DenseTensor, DeviceContext, Op, Place, Result};
use smallvec::SmallVec;

use crate::executor::{Blocks, Executor};
use crate::ir::{Control, Graph, Node, Origin, PerValue, StreamName, ValueId};
use crate::passes;

/// What a graph is compiled for.
#[derive(Clone)]
pub(crate) struct Target {
    pub context: DeviceContext,
    pub optimize: bool,
    pub allows_fallback: bool,
    /// Operators that are kept off the accelerator.
    pub black_list: Vec<String>,
    /// Whether the graph is the body of a loop or a branch.
    pub is_block: bool,
}

/// Where steps run one after the other: the host, or stream `lane - 1`.
pub(crate) type Lane = usize;
pub(crate) const HOST: Lane = 0;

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
    pub choice: Arc<SelectedKernel>,
    pub lane: Lane,
    /// What its kernel runs, if it is a loop or a branch.
    pub blocks: Arc<[Executor]>,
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

pub(crate) struct Output {
    pub fetched: Operand,
    /// The same, before its copy to the host if it has one.
    pub resident: Operand,
}

pub(crate) struct Lowered {
    pub steps: Vec<Step>,
    /// The element type in each slot.
    pub dtypes: Vec<DType>,
    pub outputs: Vec<Output>,
    pub streams: Vec<StreamName>,
}

impl Lowered {
    pub fn input_count(&self) -> usize {
        self.steps.first().map_or(self.dtypes.len(), |step| step.outputs.start)
    }
}

/// Runs all passes and lowers the result.
pub(crate) fn compile(mut graph: Graph, target: &Target) -> Result<Executor> {
    passes::run(&mut graph, passes::PIPELINE, target)?;
    Ok(Executor::new(lower(graph, target)?, target))
}

/// Prepares the host's kernels, and puts each constant where its readers are.
///
/// It consumes the graph, so that each weight is freed as soon as its last kernel has packed it.
pub(crate) fn lower(graph: Graph, target: &Target) -> Result<Lowered> {
    let (slots, uses, uploads, streams) = Default::default();
    let mut lowering = Lowering { graph, target, slots, uses, uploads, streams };
    let Lowering { graph, slots, uses, .. } = &mut lowering;
    let results = graph.nodes().flat_map(|node| node.outputs.iter().copied());
    let values: Vec<_> = graph.inputs.iter().map(|&(_, input)| input).chain(results).collect();
    values.iter().enumerate().for_each(|(slot, &value)| slots[value] = Some(slot));
    graph.nodes().flat_map(|node| &node.inputs).for_each(|&input| uses[input] += 1);
    let dtypes = values.iter().map(|&value| graph[value].fact.dtype).collect();
    let outputs =
        lowering.graph.outputs.iter().map(|&(_, output)| lowering.output(output)).collect::<Result<_>>()?;

    let mut steps = Vec::<Step>::new();
    for id in std::mem::take(&mut lowering.graph.order) {
        phi::scope::checkpoint()?;
        let (node, first) = (
            lowering.graph[id].clone(),
            steps.last().map_or(lowering.graph.inputs.len(), |step| step.outputs.end),
        );
        steps.push(lowering.step(&node, first).context(|| format!("in {}", node.origin))?);
    }
    Ok(Lowered { steps, dtypes, outputs, streams: lowering.streams })
}

struct Lowering<'a> {
    graph: Graph,
    target: &'a Target,
    slots: PerValue<Option<Slot>>,
    uses: PerValue<usize>,
    uploads: PerValue<Option<DenseTensor>>,
    streams: Vec<StreamName>,
}

impl Lowering<'_> {
    fn operand(&self, value: ValueId) -> Result<Operand> {
        match (self.slots[value], self.graph.constant(value)) {
            (Some(slot), _) => Ok(Operand::Slot(slot)),
            (None, Some(tensor)) => Ok(Operand::Constant(tensor.clone())),
            (None, None) => Err(phi::error!(Fatal, "{value:?} is used but never defined")),
        }
    }

    fn output(&self, value: ValueId) -> Result<Output> {
        let is_fetch = |node: &&Node| {
            node.op.downcast::<Transfer>().is_some_and(|op| op.to == Side::Host) && node.inputs.len() == 1
        };
        let fetch = self.graph.producer(value).map(|id| &self.graph[id]).filter(is_fetch);
        Ok(Output {
            fetched: self.operand(value)?,
            resident: self.operand(fetch.map_or(value, |node| node.inputs[0]))?,
        })
    }

    fn step(&mut self, node: &Node, first_slot: Slot) -> Result<Step> {
        let Node { op, origin, .. } = node.clone();
        let inner = Target { is_block: true, ..self.target.clone() };
        let graphs = op.downcast::<Control>().into_iter().flat_map(|control| &control.blocks);
        let blocks = graphs.map(|block| compile(block.clone(), &inner)).collect::<Result<Arc<[_]>>>()?;
        let choice = match &node.device_kernel {
            Some(choice) => choice.clone(),
            None if !blocks.is_empty() => Arc::new(Blocks::kernel(blocks.clone())),
            None => Arc::new(self.host_kernel(node)?),
        };
        let mut inputs = Vec::new();
        for (index, &value) in node.inputs.iter().enumerate() {
            let is_on_device =
                node.device_kernel.is_some() && op.role(index) == Role::Data && !op.reads_anywhere();
            inputs.push(match self.operand(value)? {
                Operand::Constant(tensor) if choice.kernel.is_prepacked(index) => {
                    Operand::Constant(tensor.without_data())
                }
                Operand::Constant(tensor) if is_on_device => Operand::Constant(self.upload(value, &tensor)?),
                other => other,
            });
            self.uses[value] -= 1;
            if self.uses[value] == 0 {
                self.graph[value].fact.value = None;
            }
        }
        Ok(Step {
            op,
            choice,
            lane: self.lane(node),
            blocks,
            inputs,
            outputs: first_slot..first_slot + node.outputs.len(),
            origin,
        })
    }

    fn host_kernel(&self, node: &Node) -> Result<SelectedKernel> {
        let context = &DeviceContext::host(self.target.context.cpu().clone());
        let choice = registry::select(
            &node.op,
            &PrepareContext { inputs: &self.graph.facts(&node.inputs), device: context },
            phi::Precision::Exact,
        )?;
        Ok(if self.target.optimize || !choice.info.is_replaceable() {
            choice
        } else {
            SelectedKernel::reference(node.op.clone())
        })
    }

    fn upload(&mut self, value: ValueId, tensor: &DenseTensor) -> Result<DenseTensor> {
        let place: &Place = self.target.context.place();
        let uploaded = self.uploads[value].take().map_or_else(|| tensor.at(place, None), Ok)?;
        Ok(self.uploads[value].insert(uploaded).clone())
    }

    /// A stream that the program names comes first. Copies have one for each direction.
    fn lane(&mut self, node: &Node) -> Lane {
        if node.device_kernel.is_none() {
            return HOST;
        }
        let name = match node.op.downcast::<Transfer>().map(|transfer| transfer.to) {
            Some(Side::Accelerator) => "h2d",
            Some(Side::Host) => "d2h",
            None => "calc",
        };
        let stream = node
            .origin
            .stream
            .clone()
            .unwrap_or(StreamName { name: name.into(), priority: Priority::Normal });
        1 + self.streams.iter().position(|known| known.name == stream.name).unwrap_or_else(|| {
            self.streams.push(stream);
            self.streams.len() - 1
        })
    }
}
