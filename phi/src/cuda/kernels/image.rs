//! Pooling and resizing, on images of either layout.

use std::sync::Arc;

use super::arguments::{Image, Team};
use super::checked;
use super::dtypes::{F32, gpu_kernel};
use super::single::Parameter::{Input, Output};
use super::single::{SingleLaunch, constant};
use crate::cuda::runtime::launch::{Argument, Function, Grid, to_i32};
use crate::cuda::runtime::source::KernelSource;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{self, Interpolate, Pool2d, Sampling};
use crate::{DenseTensor, Layout, Result};

inventory::submit! { gpu_kernel::<Pool>("pool", F32) }
inventory::submit! { gpu_kernel::<Resize>("resize", F32) }

fn source(name: &'static str) -> KernelSource {
    KernelSource::new(name, &[include_str!("image.cu")])
}

pub(super) fn sources() -> Vec<KernelSource> {
    vec![source("pool"), source("resize")]
}

/// The pooled regions along one axis. With no taps they are adaptive.
#[derive(Default)]
#[repr(C)]
struct Regions {
    taps: i32,
    stride: i32,
    /// The padding at the start of the axis.
    before: i32,
}

impl Argument for Regions {}

impl Regions {
    fn new(regions: ops::Regions) -> Result<Self> {
        Ok(match regions {
            ops::Regions::Adaptive { .. } => Self::default(),
            ops::Regions::Sliding(axis) => {
                Self { taps: axis.taps as i32, stride: axis.stride as i32, before: to_i32(axis.before)? }
            }
        })
    }
}

struct Pool {
    op: Pool2d,
    function: Arc<Function>,
}

impl Prepare for Pool {
    type Op = Pool2d;

    fn prepare(op: &Pool2d, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { op: op.clone(), function: Arc::new(Function::new(source("pool"))?) })
    }
}

impl Pool {
    fn launch_for(&self, image: &DenseTensor, result: &DenseTensor) -> Result<SingleLaunch> {
        let layout = self.op.layout;
        let [down, across] = self.op.regions(image)?;
        let (_, height) = down.span(0);
        let (_, width) = across.span(0);
        let team = Team::new(result.numel(), height * width, layout == Layout::Nchw);
        let parameters = vec![
            Input(0),
            Output,
            constant(to_i32(result.numel())?),
            constant(team),
            constant(Image::new(layout, image.dims())),
            constant(Image::new(layout, result.dims())),
            constant(Regions::new(down)?),
            constant(Regions::new(across)?),
            constant(self.op.pooling as i32),
        ];
        // SAFETY: these are the parameters of `pool`, which clips each region to the image.
        Ok(unsafe { SingleLaunch::new(&self.function, team.grid(result.numel())?, parameters) })
    }
}

impl Kernel for Pool {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.op, context, || self.launch_for(context.inputs[0], &context.outputs[0]))
    }
}

/// The enum `Sampling` of `image.cu`.
enum SamplingCode {
    Floor,
    Round,
    Bilinear,
    BilinearHalfPixel,
}

struct Resize {
    op: Interpolate,
    function: Arc<Function>,
}

impl Prepare for Resize {
    type Op = Interpolate;

    fn prepare(op: &Interpolate, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { op: op.clone(), function: Arc::new(Function::new(source("resize"))?) })
    }
}

impl Resize {
    fn launch_for(&self, image: &DenseTensor, result: &DenseTensor) -> Result<SingleLaunch> {
        let op = &self.op;
        let sampling = match op.sampling {
            Sampling::Nearest if op.align_corners => SamplingCode::Round,
            Sampling::Nearest => SamplingCode::Floor,
            Sampling::Bilinear => SamplingCode::Bilinear,
            Sampling::BilinearHalfPixel => SamplingCode::BilinearHalfPixel,
        };
        let parameters = vec![
            Input(0),
            Output,
            constant(to_i32(result.numel())?),
            constant(Image::new(op.layout, image.dims())),
            constant(Image::new(op.layout, result.dims())),
            constant(sampling as i32),
            constant(op.step(0, image.dims(), result.dims())),
            constant(op.step(1, image.dims(), result.dims())),
        ];
        // SAFETY: these are the parameters of `resize`, which clamps each position to the image.
        Ok(unsafe { SingleLaunch::new(&self.function, Grid::of_threads(result.numel())?, parameters) })
    }
}

impl Kernel for Resize {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.op, context, || self.launch_for(context.inputs[0], &context.outputs[0]))
    }
}
