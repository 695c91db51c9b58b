//! Operators that only move elements, and so take any element type.

use std::sync::Arc;

use super::arguments::Walk;
use super::checked::{self, Addresses, GpuLaunch};
use super::dtypes::{CType, INTEGERS, gpu_kernel};
use super::single::Parameter::{Fault, Input, Output};
use super::single::{SingleLaunch, constant};
use crate::cuda::runtime::launch::{Function, Grid, Launcher, to_i32};
use crate::cuda::runtime::source::KernelSource;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Concat, Embedding, Expand, Slice, Split, Transpose, along};
use crate::strided::Gather;
use crate::{DType, DenseTensor, Op, Result, strided};

inventory::submit! { gpu_kernel::<Strided<Transpose>>("strided", DType::ALL) }
inventory::submit! { gpu_kernel::<Strided<Slice>>("strided", DType::ALL) }
inventory::submit! { gpu_kernel::<Strided<Expand>>("strided", DType::ALL) }
inventory::submit! { gpu_kernel::<Strided<Concat>>("strided", DType::ALL) }
inventory::submit! { gpu_kernel::<Strided<Split>>("strided", DType::ALL) }
inventory::submit! { gpu_kernel::<LookUp>("look_up", DType::ALL).operand_dtypes(&[(1, INTEGERS)]) }

fn source(name: &'static str, element_size: usize, index_type: &str) -> KernelSource {
    KernelSource::new(name, &[include_str!("movement.cu")])
        .define("SIZE", element_size)
        .define("INDEX", index_type)
}

pub(super) fn sources() -> Vec<KernelSource> {
    let mut sources = Vec::new();
    for element_size in [1, 2, 4, 8, 16] {
        sources.push(source("copy_strided", element_size, "i64"));
        sources.push(source("look_up", element_size, "int"));
    }
    sources
}

/// The source or the target of a strided copy.
struct CopyEnd<'a> {
    /// The index of the operand that is read, or of the result that is written.
    tensor: usize,
    /// The first element.
    first: usize,
    strides: &'a [isize],
}

/// One launch of `copy_strided`, from an operand to a result.
struct StridedCopy {
    input: usize,
    input_first: usize,
    output: usize,
    output_first: usize,
    grid: Grid,
    count: i32,
    walk: Walk<2>,
}

impl StridedCopy {
    /// Copies the elements of a block with these extents. Both ends must have room for it.
    fn new(dims: &[usize], from: CopyEnd, to: CopyEnd) -> Result<Self> {
        let count = dims.iter().product();
        Ok(Self {
            input: from.tensor,
            input_first: from.first,
            output: to.tensor,
            output_first: to.first,
            grid: Grid::of_threads(count)?,
            count: to_i32(count)?,
            walk: Walk::new(dims, [from.strides, to.strides]),
        })
    }
}

/// An operator that consists of strided copies.
trait CopyOp: Op + Clone {
    fn copies(&self, inputs: &[&DenseTensor], outputs: &[DenseTensor]) -> Result<Vec<StridedCopy>>;
}

impl<T: Op + Clone + Gather> CopyOp for T {
    fn copies(&self, inputs: &[&DenseTensor], outputs: &[DenseTensor]) -> Result<Vec<StridedCopy>> {
        let (first, dims, strides) = self.source(inputs, outputs[0].dims())?;
        let from = CopyEnd { tensor: 0, first, strides: &strides };
        let to = CopyEnd { tensor: 0, first: 0, strides: &strided::dense(&dims) };
        Ok(vec![StridedCopy::new(&dims, from, to)?])
    }
}

impl CopyOp for Concat {
    fn copies(&self, inputs: &[&DenseTensor], outputs: &[DenseTensor]) -> Result<Vec<StridedCopy>> {
        let copy = |dims: &[usize], part: CopyEnd, whole: CopyEnd| StridedCopy::new(dims, part, whole);
        copies_of_parts(&outputs[0], inputs.iter().copied(), self.axis, copy)
    }
}

impl CopyOp for Split {
    fn copies(&self, inputs: &[&DenseTensor], outputs: &[DenseTensor]) -> Result<Vec<StridedCopy>> {
        let copy = |dims: &[usize], part: CopyEnd, whole: CopyEnd| StridedCopy::new(dims, whole, part);
        copies_of_parts(inputs[0], outputs.iter(), self.axis, copy)
    }
}

/// Makes a copy for each of the parts that divide `whole` along an axis. `copy` gets the part's end, then the whole's.
///
/// Each tensor is seen as a matrix with one row for each index before the axis. A part is then a range of the
/// whole's columns.
fn copies_of_parts<'a>(
    whole: &DenseTensor,
    parts: impl Iterator<Item = &'a DenseTensor>,
    axis: i64,
    copy: impl Fn(&[usize], CopyEnd, CopyEnd) -> Result<StridedCopy>,
) -> Result<Vec<StridedCopy>> {
    let [rows, len, inner] = along(whole, axis)?;
    let whole_strides = [(len * inner) as isize, 1];
    let mut copies = Vec::new();
    let mut first_column = 0;
    for (index, part) in parts.enumerate() {
        if part.numel() == 0 {
            continue;
        }
        let columns = part.numel() / rows;
        let part_end = CopyEnd { tensor: index, first: 0, strides: &[columns as isize, 1] };
        let whole_end = CopyEnd { tensor: 0, first: first_column, strides: &whole_strides };
        copies.push(copy(&[rows, columns], part_end, whole_end)?);
        first_column += columns;
    }
    Ok(copies)
}

/// The kernel of the operator `T`.
struct Strided<T> {
    op: T,
    element_size: usize,
    function: Function,
}

impl<T: CopyOp> Prepare for Strided<T> {
    type Op = T;

    fn prepare(op: &T, context: &PrepareContext) -> Result<Self, Decline> {
        let element_size = context.inputs[0].dtype.size();
        let function = Function::new(source("copy_strided", element_size, "i64"))?;
        Ok(Self { op: op.clone(), element_size, function })
    }
}

impl<T: CopyOp> Kernel for Strided<T> {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.op, context, || {
            let copies = self.op.copies(context.inputs, context.outputs)?;
            Ok(StridedLaunch { kernel: self.clone(), copies })
        })
    }
}

struct StridedLaunch<T> {
    kernel: Arc<Strided<T>>,
    copies: Vec<StridedCopy>,
}

impl<T: CopyOp> GpuLaunch for StridedLaunch<T> {
    unsafe fn queue(&self, launcher: &Launcher, addresses: &Addresses) -> Result<()> {
        let Strided { element_size, function, .. } = &*self.kernel;
        for copy in &self.copies {
            let from = addresses.inputs[copy.input].wrapping_add(copy.input_first * element_size);
            let to = addresses.outputs[copy.output].wrapping_add(copy.output_first * element_size);
            // SAFETY: these are the parameters of `copy_strided`, and the operator placed both ends inside tensors
            // of the promised extents.
            unsafe { launcher.launch(function, copy.grid, &[&from, &to, &copy.count, &copy.walk]) }?;
        }
        Ok(())
    }
}

/// The kernel that looks rows up in an embedding's table.
struct LookUp {
    op: Embedding,
    function: Arc<Function>,
}

impl Prepare for LookUp {
    type Op = Embedding;

    fn prepare(op: &Embedding, context: &PrepareContext) -> Result<Self, Decline> {
        let index_type = CType::of(context.inputs[1].dtype).ok_or("it does not cover these indices")?;
        let source = source("look_up", context.inputs[0].dtype.size(), index_type.stored);
        Ok(Self { op: op.clone(), function: Arc::new(Function::new(source)?) })
    }
}

impl LookUp {
    fn launch_for(&self, table: &DenseTensor, result: &DenseTensor) -> Result<SingleLaunch> {
        let rows = to_i32(table.dims()[0])?;
        let width = to_i32(table.dims()[1])?;
        // A table that is not a shard is the whole.
        let (first_index, whole_rows) = self.op.shard.unwrap_or((0, Some(rows.into())));
        let parameters = vec![
            Input(0),
            Input(1),
            Output,
            constant(to_i32(result.numel())?),
            constant(width),
            constant(rows),
            constant(first_index),
            constant(whole_rows.unwrap_or(-1)),
            constant(i32::from(self.op.padding.is_some())),
            constant(self.op.padding.unwrap_or(0)),
            Fault,
        ];
        // SAFETY: these are the parameters of `look_up`. The result has one row for each index, and the kernel checks
        // an index against `rows` before it reads the table.
        Ok(unsafe { SingleLaunch::new(&self.function, Grid::of_threads(result.numel())?, parameters) })
    }
}

impl Kernel for LookUp {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.op, context, || self.launch_for(context.inputs[0], &context.outputs[0]))
    }
}
