//! Pooling and resizing.

use std::sync::Arc;

use super::{F32, Image, Team, address};
use crate::cuda::launch::{Argument, Function, KernelSource, Launcher, index};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{self, Interpolate, Pool2d, Sampling};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Pool, "pool", F32);
register!(Resize, "resize", F32);

fn source(name: &'static str) -> KernelSource {
    KernelSource::new(name, &[include_str!("image.cu")])
}

pub(super) fn sources() -> Vec<KernelSource> {
    vec![source("pool"), source("resize")]
}

/// Taps, stride and leading padding.
#[repr(C)]
struct Regions([i32; 3]);

impl Argument for Regions {}

struct Pool(Pool2d, Function);

impl Prepare for Pool {
    type Op = Pool2d;

    fn prepare(op: &Pool2d, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone(), Function::new(source("pool"))?))
    }
}

impl Kernel for Pool {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Pool {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (Self(op, function), x, out) = (self, inputs[0], &outputs[0]);
        let regions = op.regions(x)?;
        let [down, across] = regions.map(|regions| match regions {
            ops::Regions::Adaptive { .. } => Ok(Regions([0; 3])),
            ops::Regions::Sliding(sweep) => {
                index(sweep.before).map(|before| Regions([sweep.taps as i32, sweep.stride as i32, before]))
            }
        });
        let area = regions.iter().map(|regions| regions.span(0).1).product();
        let (team, count) = (Team::new(out.numel(), area, op.layout == Layout::Nchw), index(out.numel())?);
        let [image, result] = [x, out].map(|tensor| Image::new(op.layout, tensor.dims()));
        let arguments: &[&dyn Argument] = &[
            &address(x)?,
            &address(out)?,
            &count,
            &team,
            &image,
            &result,
            &down?,
            &across?,
            &(op.pooling as i32),
        ];
        Launcher::on(context, |launcher| launcher.launch(function, team.threads(out.numel()), arguments))
    }
}

struct Resize(Interpolate, Function);

impl Prepare for Resize {
    type Op = Interpolate;

    fn prepare(op: &Interpolate, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone(), Function::new(source("resize"))?))
    }
}

impl Kernel for Resize {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Resize {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (Self(op, function), x, out) = (self, inputs[0], &outputs[0]);
        let sampling = match op.sampling {
            Sampling::Nearest => i32::from(op.align_corners),
            Sampling::Bilinear => 2,
            Sampling::BilinearHalfPixel => 3,
        };
        let [down, across] = [0, 1].map(|axis| op.step(axis, x.dims(), out.dims()));
        let [image, result] = [x, out].map(|tensor| Image::new(op.layout, tensor.dims()));
        let arguments: &[&dyn Argument] =
            &[&address(x)?, &address(out)?, &index(out.numel())?, &image, &result, &sampling, &down, &across];
        Launcher::on(context, |launcher| launcher.launch(function, out.numel(), arguments))
    }
}
