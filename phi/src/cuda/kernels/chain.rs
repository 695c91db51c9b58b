//! Elementwise operators, alone or chained. Each chain is compiled to a kernel of its own.

use std::ptr::null;
use std::sync::Arc;

use super::arguments::Walk;
use super::chain_source::{ChainSource, MAX_WORDS};
use super::checked::{self, Addresses, GpuLaunch};
use super::dtypes::{FLOATS, NUMBERS_AND_BOOL, gpu_kernel};
use crate::cuda::runtime::launch::{Argument, Function, Grid, Launcher, to_i32};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Binary, Cast, Chain, Compare, Scale, Unary};
use crate::{Op, Result};

inventory::submit! { gpu_kernel::<Elementwise<Chain>>("elementwise", NUMBERS_AND_BOOL) }
inventory::submit! { gpu_kernel::<Elementwise<Unary>>("elementwise", FLOATS) }
inventory::submit! { gpu_kernel::<Elementwise<Scale>>("elementwise", NUMBERS_AND_BOOL) }
inventory::submit! { gpu_kernel::<Elementwise<Binary>>("elementwise", NUMBERS_AND_BOOL) }
inventory::submit! { gpu_kernel::<Elementwise<Compare>>("elementwise", NUMBERS_AND_BOOL) }
inventory::submit! { gpu_kernel::<Elementwise<Cast>>("elementwise", NUMBERS_AND_BOOL) }

/// The addresses of a chain's operands, and the bits of its coefficients.
#[repr(C)]
struct Operands {
    addresses: [*const u8; Chain::MAX_OPERANDS],
    words: [u64; MAX_WORDS],
}

impl Argument for Operands {}

/// The kernel of the elementwise operator `T`.
struct Elementwise<T> {
    op: T,
    function: Function,
    words: [u64; MAX_WORDS],
    divides_integers: bool,
}

fn translate(op: &(impl Op + Clone), context: &PrepareContext) -> Result<ChainSource, Decline> {
    let op: Arc<dyn Op> = Arc::new(op.clone());
    let chain = Chain::of(&op, context.inputs.len()).ok_or("it is not elementwise")?;
    let dtypes: Vec<_> = context.inputs.iter().map(|input| input.dtype).collect();
    ChainSource::new(&chain, &dtypes)
}

impl<T: Op + Clone> Prepare for Elementwise<T> {
    type Op = T;

    fn supports(op: &T, context: &PrepareContext) -> Result<(), Decline> {
        translate(op, context)?;
        Ok(())
    }

    fn prepare(op: &T, context: &PrepareContext) -> Result<Self, Decline> {
        let ChainSource { source, words, divides_integers } = translate(op, context)?;
        Ok(Self { op: op.clone(), function: Function::new(source)?, words, divides_integers })
    }
}

impl<T: Op> Kernel for Elementwise<T> {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.op, context, || {
            let result = &context.outputs[0];
            // The kernel always follows the greatest number of operands. Those that are absent count as scalars.
            let mut operands: [&[usize]; Chain::MAX_OPERANDS] = Default::default();
            for (dims, input) in operands.iter_mut().zip(context.inputs) {
                *dims = input.dims();
            }
            Ok(ElementwiseLaunch {
                kernel: self.clone(),
                grid: Grid::of_threads(result.numel())?,
                count: to_i32(result.numel())?,
                walk: Walk::broadcasting(result.dims(), operands),
            })
        })
    }

    fn may_overwrite(&self, _: usize) -> bool {
        true
    }
}

struct ElementwiseLaunch<T> {
    kernel: Arc<Elementwise<T>>,
    grid: Grid,
    count: i32,
    walk: Walk<{ Chain::MAX_OPERANDS }>,
}

impl<T: Op> GpuLaunch for ElementwiseLaunch<T> {
    const MAY_OVERWRITE: bool = true;

    unsafe fn queue(&self, launcher: &Launcher, addresses: &Addresses) -> Result<()> {
        let mut operands = Operands { addresses: [null(); _], words: self.kernel.words };
        for (slot, &address) in operands.addresses.iter_mut().zip(&addresses.inputs) {
            *slot = address;
        }
        let fault = if self.kernel.divides_integers { launcher.fault()? } else { null() };
        let arguments: &[&dyn Argument] =
            &[&addresses.outputs[0], &self.count, &operands, &self.walk, &fault];
        // SAFETY: these are the parameters of `chain`, and the walk stays inside tensors of the promised extents. An
        // operand that is overwritten has the result's extents, so only the thread that writes an element reads it,
        // and it reads first.
        unsafe { launcher.launch(&self.kernel.function, self.grid, arguments) }
    }
}
