//! Reductions, scans and normalisations. Each works on lines: the elements that differ only along its axes.

use std::sync::Arc;

use super::arguments::{Team, Walk};
use super::checked;
use super::dtypes::{CType, F32, NUMBERS, gpu_kernel};
use super::single::Parameter::{Input, Null, Output};
use super::single::{SingleLaunch, constant};
use crate::cuda::runtime::launch::{Argument, Function, Grid, to_i32};
use crate::cuda::runtime::source::KernelSource;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{ArgExtreme, BatchNorm, CumSum, LayerNorm, Reduce, Reduction, Softmax, along};
use crate::shape::{self, Dims};
use crate::{DType, DenseTensor, Op, Result, strided};

inventory::submit! { gpu_kernel::<OnLines<Reduce>>("reduce", NUMBERS) }
inventory::submit! { gpu_kernel::<OnLines<ArgExtreme>>("reduce", NUMBERS) }
inventory::submit! { gpu_kernel::<OnLines<CumSum>>("scan", NUMBERS) }
inventory::submit! { gpu_kernel::<OnLines<Softmax>>("rows", F32) }
inventory::submit! { gpu_kernel::<OnLines<BatchNorm>>("rows", F32) }
inventory::submit! { gpu_kernel::<OnLines<LayerNorm>>("rows", F32) }

const NOT_COVERED: &str = "it does not cover this element type";

fn source(name: &'static str, dtype: DType) -> Option<KernelSource> {
    let CType { stored, wide } = CType::of(dtype)?;
    let longest = if dtype.is_float() { "double" } else { "i64" };
    let source = KernelSource::new(name, &[include_str!("lines.cu")]);
    Some(source.define("T", stored).define("WIDE", wide).define("LONGEST", longest))
}

/// One source for each type, since each has all the kernels.
pub(super) fn sources() -> Vec<KernelSource> {
    NUMBERS.iter().filter_map(|&dtype| source(Reduce::KERNEL, dtype)).collect()
}

/// The lines along the middle axis of a tensor that is seen as `[outer, len, inner]`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Lines {
    count: i32,
    len: i32,
    /// The stride along a line.
    inner: i32,
}

impl Argument for Lines {}

impl Lines {
    fn new([outer, len, inner]: [usize; 3]) -> Result<Self> {
        Ok(Self { count: to_i32(outer * inner)?, len: to_i32(len)?, inner: to_i32(inner)? })
    }

    /// The threads that share one line.
    fn team(self) -> Team {
        Team::new(self.count as usize, self.len as usize, self.inner == 1)
    }

    /// The grid that has a [team](Self::team) for each line.
    fn grid_of_teams(self) -> Result<Grid> {
        self.team().grid(self.count as usize)
    }
}

/// An operator that one of the kernels in `lines.cu` computes.
trait LineOp: Op + Clone {
    /// The name of that kernel.
    const KERNEL: &str;

    /// Whether the kernel covers this case, given that it is registered for the type.
    fn covers(&self, _: DType) -> bool {
        true
    }

    /// Makes the launch for operands of these extents. `function` is the kernel, compiled for their type.
    fn launch_for(&self, function: &Arc<Function>, inputs: &[&DenseTensor]) -> Result<SingleLaunch>;
}

impl LineOp for Reduce {
    const KERNEL: &str = "reduce";

    /// The integer mean of no elements has to be an error, which the kernel cannot report.
    fn covers(&self, dtype: DType) -> bool {
        dtype.is_float() || self.reduction != Reduction::Mean
    }

    fn launch_for(&self, function: &Arc<Function>, inputs: &[&DenseTensor]) -> Result<SingleLaunch> {
        let dims = inputs[0].dims();
        let is_reduced = self.reduced(dims.len())?;
        // One walk goes from line to line, and the other along a line. Each has extent 1 on the other's axes.
        let mut kept = Dims::from_slice(dims);
        let mut reduced = Dims::from_slice(dims);
        for axis in 0..dims.len() {
            if is_reduced[axis] {
                kept[axis] = 1;
            } else {
                reduced[axis] = 1;
            }
        }
        let count = kept.iter().product();
        let len = reduced.iter().product();
        let team = Team::new(count, len, is_reduced.last() == Some(&true));
        let strides = strided::dense(dims);
        let parameters = vec![
            Input(0),
            Output,
            constant(to_i32(count)?),
            constant(to_i32(len)?),
            constant(team),
            constant(Walk::new(&kept, [&strides])),
            constant(Walk::new(&reduced, [&strides])),
            constant(self.reduction as i32),
        ];
        // SAFETY: these are the parameters of `reduce`. The walks add up to offsets in the operand, and the result has
        // one element for each line.
        Ok(unsafe { SingleLaunch::new(function, team.grid(count)?, parameters) })
    }
}

impl LineOp for ArgExtreme {
    const KERNEL: &str = "arg_extreme";

    fn launch_for(&self, function: &Arc<Function>, inputs: &[&DenseTensor]) -> Result<SingleLaunch> {
        let lines = Lines::new(along(inputs[0], self.axis)?)?;
        let parameters = vec![
            Input(0),
            Output,
            constant(lines),
            constant(lines.team()),
            constant(i32::from(self.largest)),
        ];
        // SAFETY: these are the parameters of `arg_extreme`. The lines cover the operand, the shape rule refuses empty
        // ones, and the result has one element for each.
        Ok(unsafe { SingleLaunch::new(function, lines.grid_of_teams()?, parameters) })
    }
}

impl LineOp for CumSum {
    const KERNEL: &str = "running_sum";

    fn launch_for(&self, function: &Arc<Function>, inputs: &[&DenseTensor]) -> Result<SingleLaunch> {
        let lines = Lines::new(along(inputs[0], self.axis)?)?;
        let parameters = vec![
            Input(0),
            Output,
            constant(lines),
            constant(i32::from(self.exclusive)),
            constant(i32::from(self.reverse)),
        ];
        // SAFETY: these are the parameters of `running_sum`. The lines cover the operand, and the result has its extents.
        Ok(unsafe { SingleLaunch::new(function, Grid::of_threads(lines.count as usize)?, parameters) })
    }
}

impl LineOp for Softmax {
    const KERNEL: &str = "softmax";

    fn launch_for(&self, function: &Arc<Function>, inputs: &[&DenseTensor]) -> Result<SingleLaunch> {
        let lines = Lines::new(along(inputs[0], self.axis)?)?;
        let parameters =
            vec![Input(0), Output, constant(lines), constant(lines.team()), constant(i32::from(self.log))];
        // SAFETY: these are the parameters of `softmax`. The lines cover the operand, and the result has its extents.
        Ok(unsafe { SingleLaunch::new(function, lines.grid_of_teams()?, parameters) })
    }
}

impl LineOp for LayerNorm {
    const KERNEL: &str = "layer_norm";

    fn launch_for(&self, function: &Arc<Function>, inputs: &[&DenseTensor]) -> Result<SingleLaunch> {
        let dims = inputs[0].dims();
        let (outer, normalised) = dims.split_at(shape::axis(self.axis, dims.len())?);
        let lines = Lines::new([outer.iter().product(), normalised.iter().product(), 1])?;
        let parameters = vec![
            Input(0),
            if self.scale { Input(1) } else { Null },
            if self.shift { Input(inputs.len() - 1) } else { Null },
            Output,
            constant(lines),
            constant(lines.team()),
            constant(self.epsilon),
        ];
        // SAFETY: these are the parameters of `layer_norm`. The lines cover the operand, the result has its extents,
        // and the shape rule makes the scale and the shift as long as a line.
        Ok(unsafe { SingleLaunch::new(function, lines.grid_of_teams()?, parameters) })
    }
}

impl LineOp for BatchNorm {
    const KERNEL: &str = "batch_norm";

    fn launch_for(&self, function: &Arc<Function>, inputs: &[&DenseTensor]) -> Result<SingleLaunch> {
        let dims = inputs[0].dims();
        let lines = Lines::new(shape::around(dims, self.layout.channel_axis(dims.len())))?;
        // The kernel takes the operands in their own order: the data, mean, variance, scale and shift.
        let mut parameters: Vec<_> = (0..5).map(Input).collect();
        parameters.extend([Output, constant(lines), constant(self.epsilon)]);
        // SAFETY: these are the parameters of `batch_norm`. The lines cover the data, the result has its extents, and
        // the shape rule gives the other operands one element for each channel.
        Ok(unsafe { SingleLaunch::new(function, Grid::of_threads(inputs[0].numel())?, parameters) })
    }
}

/// The kernel of the operator `T`.
struct OnLines<T> {
    op: T,
    function: Arc<Function>,
}

impl<T: LineOp> Prepare for OnLines<T> {
    type Op = T;

    fn supports(op: &T, context: &PrepareContext) -> Result<(), Decline> {
        require(op.covers(context.inputs[0].dtype), NOT_COVERED)
    }

    fn prepare(op: &T, context: &PrepareContext) -> Result<Self, Decline> {
        let source = source(T::KERNEL, context.inputs[0].dtype).ok_or(NOT_COVERED)?;
        Ok(Self { op: op.clone(), function: Arc::new(Function::new(source)?) })
    }
}

impl<T: LineOp> Kernel for OnLines<T> {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.op, context, || self.op.launch_for(&self.function, context.inputs))
    }
}
