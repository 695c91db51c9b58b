//! Convolution with one filter per channel.

use std::ops::Range;

use ukernel::{Packing, Tail};

use super::dims4;
use super::lines::{self, Band, ByLines, Geometry};
use super::product::Finish;
use super::weights::Weights;
use crate::cpu::{Isa, MOVE_COST};
use crate::ops::Conv2d;
use crate::registry::{Decline, Kernel, Prepare, Site, require};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Depthwise, "depthwise", layout(Layout::Nhwc), rank(2));

pub(super) struct Depthwise {
    op: Conv2d,
    weights: Weights,
    finish: Finish,
}

impl Prepare for Depthwise {
    type Op = Conv2d;

    fn prepare(op: &Conv2d, site: &Site) -> Result<Self, Decline> {
        let filter = site.constant(1).ok_or("the filter is computed at run time")?;
        let [outputs, inputs, height, width] = dims4(filter.dims());
        require(inputs == 1 && outputs == op.groups, "it mixes channels")?;
        let packing = Packing::for_depthwise(site.context.cpu().isa(), height * width, outputs);
        let weights = Weights::pack(packing, filter.data()?, [1, height * width])?;
        Ok(Self { op: op.clone(), weights, finish: Finish::new(op.epilogue)? })
    }
}

impl Kernel for Depthwise {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let work = self.weights.packing.size()[0] + MOVE_COST;
        lines::run(self, context.cpu(), &Geometry::of_conv(&self.op, inputs)?, work, inputs, &mut outputs[0])
    }

    fn absorbs(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl ByLines for Depthwise {
    fn finish(&self) -> &Finish {
        &self.finish
    }

    fn lines(
        &self,
        _: Isa,
        band: Band,
        geometry: &Geometry,
        lines: Range<usize>,
        tail: &Tail,
        out: &mut [f32],
    ) -> Result<()> {
        let sweeps = band.shift(geometry.sweeps);
        let window = ukernel::Window {
            size: sweeps.map(|sweep| sweep.taps),
            stride: sweeps.map(|sweep| sweep.stride),
            dilation: sweeps.map(|sweep| sweep.dilation),
            padding: sweeps.map(|sweep| sweep.before),
        };
        ukernel::depthwise(band.image, &window, self.weights.packed(0)?, tail, lines, out);
        Ok(())
    }
}
