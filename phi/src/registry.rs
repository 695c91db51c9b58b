//! Kernels, and how one is chosen for an operator.
//!
//! Tuned kernels register with `inventory` under (operator, backend, layout, dtype). On the CPU every
//! operator also has its reference kernel, which serves whatever the tuned ones decline. A plugin's kernels
//! are known only once it has loaded, so its driver is asked for them.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use crate::{Backend, DType, DenseTensor, DeviceContext, Error, Fact, Layout, Op, Result};

/// A prepared kernel. It may be run by several threads at once, on operands of any extents.
pub trait Kernel: Send + Sync {
    /// Fills `outputs`, which have the shapes that the operator's rule gave and are not all empty.
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()>;

    /// Whether it keeps its own copy of this constant operand, so that only its shape is still needed.
    fn absorbs(&self, _operand: usize) -> bool {
        false
    }

    /// Whether it replaces `outputs`, which then come without contents, with tensors of its own.
    fn allocates_results(&self) -> bool {
        false
    }

    /// Whether the result may be written over this operand, if they have the same shape.
    fn may_overwrite(&self, _operand: usize) -> bool {
        false
    }
}

/// A kernel that can be registered.
pub trait Prepare: Kernel + Sized + 'static {
    /// The operator that it computes.
    type Op: Op;

    /// Does once whatever does not depend on a call, such as packing weights.
    fn prepare(op: &Self::Op, site: &Site) -> Result<Self, Decline>;
}

/// What is known where an operator stands in a program.
pub struct Site<'a> {
    /// The operands.
    pub inputs: &'a [&'a Fact],
    /// Where the kernel will run.
    pub context: &'a DeviceContext,
}

impl Site<'_> {
    /// An operand that is constant and not empty.
    pub fn constant(&self, operand: usize) -> Option<&DenseTensor> {
        self.inputs[operand].value.as_ref().filter(|value| value.numel() > 0)
    }
}

/// Why a kernel was not prepared.
#[derive(Debug)]
pub enum Decline {
    /// It does not cover this case; another may.
    Unsuited(&'static str),
    /// Preparing failed, as when memory ran out.
    Failed(Error),
}

impl From<&'static str> for Decline {
    fn from(reason: &'static str) -> Self {
        Self::Unsuited(reason)
    }
}

impl From<Error> for Decline {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Declines unless the condition holds.
pub fn require(condition: bool, otherwise: &'static str) -> Result<(), Decline> {
    if condition { Ok(()) } else { Err(otherwise.into()) }
}

type Constructor = fn(&dyn Op, &Site) -> Result<Box<dyn Kernel>, Decline>;

/// An entry of the registry.
pub struct KernelDef {
    name: &'static str,
    op: TypeId,
    op_name: fn() -> &'static str,
    backend: Backend,
    layout: Option<Layout>,
    dtypes: &'static [DType],
    rank: u8,
    needs_device: bool,
    prepare: Constructor,
}

inventory::collect!(KernelDef);

impl KernelDef {
    /// A kernel for any layout, whose first operand has one of `dtypes`.
    pub const fn new<K: Prepare>(name: &'static str, backend: Backend, dtypes: &'static [DType]) -> Self {
        let prepare: Constructor = |op, site| {
            let op = (op as &dyn Any).downcast_ref().ok_or("it is for another operator")?;
            Ok(Box::new(K::prepare(op, site)?))
        };
        Self {
            name,
            op: TypeId::of::<K::Op>(),
            op_name: std::any::type_name::<K::Op>,
            backend,
            layout: None,
            dtypes,
            rank: 0,
            needs_device: false,
            prepare,
        }
    }

    /// Restricts it to one layout.
    pub const fn layout(mut self, layout: Layout) -> Self {
        self.layout = Some(layout);
        self
    }

    /// Of an operator's kernels, the one with the highest rank is asked first. The default is 0.
    pub const fn rank(mut self, rank: u8) -> Self {
        self.rank = rank;
        self
    }

    /// Hides it from a [detached](DeviceContext::detached) place.
    pub const fn needs_device(mut self) -> Self {
        self.needs_device = true;
        self
    }

    fn try_prepare(&self, op: &dyn Op, site: &Site) -> Result<Box<dyn Kernel>, Decline> {
        require(self.layout.is_none() || self.layout == op.layout(), "it needs another layout")?;
        let covered = site.inputs.first().is_none_or(|first| self.dtypes.contains(&first.dtype));
        require(covered, "it does not cover this element type")?;
        (self.prepare)(op, site)
    }
}

/// `inventory` has no defined order, so each list is sorted.
static REGISTRY: LazyLock<HashMap<(TypeId, Backend), Vec<&KernelDef>>> = LazyLock::new(|| {
    let mut registry = HashMap::<_, Vec<&KernelDef>>::new();
    for def in inventory::iter::<KernelDef> {
        registry.entry((def.op, def.backend.clone())).or_default().push(def);
    }
    registry.values_mut().for_each(|defs| defs.sort_by_key(|def| std::cmp::Reverse(def.rank)));
    registry
});

/// The number of registered kernels.
pub fn kernel_count() -> usize {
    REGISTRY.values().map(Vec::len).sum()
}

/// Each registered kernel as its backend, the type of its operator, its name and its element types.
pub fn catalogue() -> impl Iterator<Item = (Backend, &'static str, &'static str, &'static [DType])> {
    REGISTRY.values().flatten().map(|def| {
        let path = (def.op_name)();
        (def.backend.clone(), path.rsplit("::").next().unwrap_or(path), def.name, def.dtypes)
    })
}

fn registered(
    op: TypeId,
    backend: Backend,
    context: &DeviceContext,
) -> impl Iterator<Item = &'static KernelDef> {
    let defs = REGISTRY.get(&(op, backend)).into_iter().flatten().copied();
    defs.filter(|def| !def.needs_device || context.device().is_some())
}

/// Whether one of a place's own backends has registered a kernel for an operator.
pub fn offers<T: Op>(context: &DeviceContext) -> bool {
    let mut backends = Backend::serving(context.place()).into_iter();
    backends.any(|backend| registered(TypeId::of::<T>(), backend, context).next().is_some())
}

const REFERENCE: &str = "reference";

/// A kernel, and how it came to be chosen.
pub struct Choice {
    /// The prepared kernel.
    pub kernel: Box<dyn Kernel>,
    /// Its name in the registry, or `reference`.
    pub name: &'static str,
    /// The backend that it belongs to.
    pub backend: Backend,
    /// The kernels that were asked before it, with their reasons.
    pub declined: Declined,
}

impl Choice {
    /// The operator's reference kernel.
    pub fn reference(op: Arc<dyn Op>) -> Self {
        Self { kernel: Box::new(Reference(op)), name: REFERENCE, backend: Backend::Cpu, declined: Vec::new() }
    }

    /// Whether the host could do its job instead. A copy or a wait is about the place itself.
    pub fn is_replaceable(&self) -> bool {
        self.backend != Backend::Any
    }

    /// Whether no tuned kernel took the operator.
    pub fn is_reference(&self) -> bool {
        self.name == REFERENCE
    }
}

/// A kernel's name, and the outcome of preparing it.
pub type Offer = (&'static str, Result<Box<dyn Kernel>, Decline>);

/// The kernels that were asked, each with its reason for declining.
pub type Declined = Vec<(&'static str, &'static str)>;

/// Prepares the best kernel that the site's own place has, trying each of its backends in turn.
pub fn find(op: &Arc<dyn Op>, site: &Site) -> Result<Result<Choice, Declined>> {
    let (id, mut declined) = ((&**op as &dyn Any).type_id(), Declined::new());
    for backend in Backend::serving(site.context.place()) {
        let defs = [backend.clone(), Backend::Any]
            .into_iter()
            .flat_map(|backend| registered(id, backend, site.context));
        let registered = defs.map(|def| (def.backend.clone(), def.name, def.try_prepare(&**op, site)));
        let offered = site.context.device().and_then(|device| device.driver().kernel(op, site));
        for (backend, name, outcome) in
            registered.chain(offered.map(|(name, outcome)| (backend.clone(), name, outcome)))
        {
            match outcome {
                Ok(kernel) => return Ok(Ok(Choice { kernel, name, backend, declined })),
                Err(Decline::Unsuited(reason)) => declined.push((name, reason)),
                Err(Decline::Failed(error)) => return Err(error),
            }
        }
    }
    Ok(Err(declined))
}

/// Like [`find`] for a site on the host, where the reference kernel is the last resort.
pub fn choose(op: &Arc<dyn Op>, site: &Site) -> Result<Choice> {
    Ok(find(op, site)?.unwrap_or_else(|declined| Choice { declined, ..Choice::reference(op.clone()) }))
}

struct Reference(Arc<dyn Op>);

impl Kernel for Reference {
    fn run(&self, _: &DeviceContext, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        if self.0.decides_shapes() {
            // No plan has applied the shape rule, which also checks the operands.
            self.0.allocate_results(inputs)?;
        }
        self.0.reference(inputs, outputs)
    }

    fn allocates_results(&self) -> bool {
        self.0.decides_shapes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_kernels_tie() {
        assert!(kernel_count() > 0);
        for pair in REGISTRY.values().flat_map(|defs| defs.windows(2)) {
            assert_ne!(pair[0].rank, pair[1].rank, "{} and {}", pair[0].name, pair[1].name);
        }
    }
}
