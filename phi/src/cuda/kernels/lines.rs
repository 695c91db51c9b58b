//! Reductions, scans and normalisations.

use std::ptr::null_mut;
use std::sync::Arc;

use super::{F32, NUMBERS, Team, Walk, address, c_types};
use crate::cuda::launch::{Argument, Function, KernelSource, Launcher, index};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{ArgExtreme, BatchNorm, CumSum, LayerNorm, Reduce, Reduction, Softmax, along};
use crate::shape::{self, Dims};
use crate::{DType, DenseTensor, DeviceContext, Fact, Op, Result, strided};

register!(Along<Reduce>, "reduce", NUMBERS);
register!(Along<ArgExtreme>, "reduce", NUMBERS);
register!(Along<CumSum>, "scan", NUMBERS);
register!(Along<Softmax>, "rows", F32);
register!(Along<BatchNorm>, "rows", F32);
register!(Along<LayerNorm>, "rows", F32);

fn source(name: &'static str, dtype: DType) -> KernelSource {
    let ([stored, wide], longest) =
        (c_types(dtype).unwrap_or_default(), if dtype.is_float() { "double" } else { "i64" });
    KernelSource::new(name, &[include_str!("lines.cu")])
        .define("T", stored)
        .define("WIDE", wide)
        .define("LONGEST", longest)
}

/// One source holds all the kernels.
pub(super) fn sources() -> Vec<KernelSource> {
    NUMBERS.iter().map(|&dtype| source(Reduce::NAME, dtype)).collect()
}

/// Their count, their length, and the stride along them.
#[repr(C)]
struct Lines([i32; 3]);

impl Argument for Lines {}

impl Lines {
    /// The lines, their teams, and the threads of those.
    fn new([outer, len, inner]: [usize; 3]) -> Result<(Self, Team, usize)> {
        let (count, team) = (outer * inner, Team::new(outer * inner, len, inner == 1));
        let threads = team.threads(count);
        Ok((Self([index(count)?, index(len)?, index(inner)?]), team, threads))
    }
}

/// Launches the kernel on this many threads, with these arguments.
type LineLaunch<'a> = &'a dyn Fn(usize, &[&dyn Argument]) -> Result<()>;

trait LineOp: Op + Clone {
    const NAME: &str;

    fn covers(&self, _: &[&Fact]) -> bool {
        true
    }

    /// `ends` has the addresses of the first operand and of the result.
    fn launch(&self, inputs: &[&DenseTensor], ends: [*mut u8; 2], launch: LineLaunch) -> Result<()>;
}

impl LineOp for Reduce {
    const NAME: &str = "reduce";

    /// An integer mean of nothing has to be an error.
    fn covers(&self, inputs: &[&Fact]) -> bool {
        inputs[0].dtype.is_float() || self.reduction != Reduction::Mean
    }

    fn launch(&self, inputs: &[&DenseTensor], [x, out]: [*mut u8; 2], launch: LineLaunch) -> Result<()> {
        let (dims, strides) = (inputs[0].dims(), strided::dense(inputs[0].dims()));
        let is_reduced = self.reduced(dims.len())?;
        let [kept, reduced] = [false, true].map(|side| {
            dims.iter().zip(&is_reduced).map(|(&n, &is)| if is == side { n } else { 1 }).collect::<Dims>()
        });
        let [count, len] = [&kept, &reduced].map(|dims| dims.iter().product());
        let team = Team::new(count, len, is_reduced.last() == Some(&true));
        let [kept, reduced] = [kept, reduced].map(|dims| Walk::new(&dims, [&strides]));
        launch(
            team.threads(count),
            &[&x, &out, &index(count)?, &index(len)?, &team, &kept, &reduced, &(self.reduction as i32)],
        )
    }
}

impl LineOp for ArgExtreme {
    const NAME: &str = "arg_extreme";

    fn launch(&self, inputs: &[&DenseTensor], [x, out]: [*mut u8; 2], launch: LineLaunch) -> Result<()> {
        let (lines, team, threads) = Lines::new(along(inputs[0], self.axis)?)?;
        launch(threads, &[&x, &out, &lines, &team, &i32::from(self.largest)])
    }
}

impl LineOp for CumSum {
    const NAME: &str = "running_sum";

    fn launch(&self, inputs: &[&DenseTensor], [x, out]: [*mut u8; 2], launch: LineLaunch) -> Result<()> {
        let parts @ [outer, _, inner] = along(inputs[0], self.axis)?;
        launch(
            outer * inner,
            &[&x, &out, &Lines::new(parts)?.0, &i32::from(self.exclusive), &i32::from(self.reverse)],
        )
    }
}

impl LineOp for Softmax {
    const NAME: &str = "softmax";

    fn launch(&self, inputs: &[&DenseTensor], [x, out]: [*mut u8; 2], launch: LineLaunch) -> Result<()> {
        let (lines, team, threads) = Lines::new(along(inputs[0], self.axis)?)?;
        launch(threads, &[&x, &out, &lines, &team, &i32::from(self.log)])
    }
}

impl LineOp for LayerNorm {
    const NAME: &str = "layer_norm";

    fn launch(&self, inputs: &[&DenseTensor], [x, out]: [*mut u8; 2], launch: LineLaunch) -> Result<()> {
        let (outer, normalised) = inputs[0].dims().split_at(shape::axis(self.axis, inputs[0].dims().len())?);
        let (lines, team, threads) = Lines::new([outer.iter().product(), normalised.iter().product(), 1])?;
        let scale = if self.scale { address(inputs[1])? } else { null_mut() };
        let shift = if self.shift { address(inputs[inputs.len() - 1])? } else { null_mut() };
        launch(threads, &[&x, &scale, &shift, &out, &lines, &team, &self.epsilon])
    }
}

impl LineOp for BatchNorm {
    const NAME: &str = "batch_norm";

    fn launch(&self, inputs: &[&DenseTensor], [x, out]: [*mut u8; 2], launch: LineLaunch) -> Result<()> {
        let dims = inputs[0].dims();
        let (lines, ..) = Lines::new(shape::around(dims, self.layout.channel_axis(dims.len())))?;
        let [mean, variance, scale, shift] = [1, 2, 3, 4].map(|operand| address(inputs[operand]));
        launch(inputs[0].numel(), &[&x, &mean?, &variance?, &scale?, &shift?, &out, &lines, &self.epsilon])
    }
}

struct Along<T>(T, Function);

impl<T: LineOp> Prepare for Along<T> {
    type Op = T;

    fn supports(op: &T, context: &PrepareContext) -> Result<(), Decline> {
        require(op.covers(context.inputs), "it does not cover this element type")
    }

    fn prepare(op: &T, context: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone(), Function::new(source(T::NAME, context.inputs[0].dtype))?))
    }
}

impl<T: LineOp> Kernel for Along<T> {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl<T: LineOp> Launch for Along<T> {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let ends = [address(inputs[0])?, address(&outputs[0])?];
        Launcher::on(context, |launcher| {
            self.0.launch(inputs, ends, &|threads, arguments| launcher.launch(&self.1, threads, arguments))
        })
    }
}
