//! Convolution with one filter per channel.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Packing};

use super::F32;
use super::dims4;
use super::lines::{self, Band, ByLines, Geometry};
use super::product::PreparedEpilogue;
use super::weights::Weights;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::Conv2d;
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Depthwise, "depthwise", F32, layout(Layout::Nhwc), rank(2));

pub(super) struct Depthwise {
    op: Conv2d,
    weights: Weights,
    finish: PreparedEpilogue,
}

impl Prepare for Depthwise {
    type Op = Conv2d;

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let filter = context.constant(1).ok_or("the filter is computed at run time")?;
        let [outputs, inputs, height, width] = dims4(filter.dims());
        require(inputs == 1 && outputs == op.groups, "it mixes channels")?;
        let packing = Packing::for_depthwise(context.device.cpu().isa(), height * width, outputs);
        let weights = Weights::pack(packing, filter.data()?, [1, height * width])?;
        Ok(Self { op: op.clone(), weights, finish: PreparedEpilogue::new(op.epilogue)? })
    }
}

impl Kernel for Depthwise {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl Launch for Depthwise {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let work = self.weights.packing.size()[0] + MOVE_COST;
        lines::run(self, context.cpu(), &Geometry::of_conv(&self.op, inputs)?, work, inputs, &mut outputs[0])
    }
}

impl ByLines for Depthwise {
    fn finish(&self) -> &PreparedEpilogue {
        &self.finish
    }

    fn lines(
        &self,
        _: &CpuContext,
        band: Band,
        geometry: &Geometry,
        lines: Range<usize>,
        tail: &EpilogueArgs,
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
