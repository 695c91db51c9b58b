//! Convolution with one filter per channel.

use std::sync::Arc;

use ukernel::Packing;

use super::epilogue::PreparedEpilogue;
use super::geometry::{Geometry, window_of};
use super::packed::constant_weights;
use super::rows::{RowKernel, RowLaunch, RowRequest};
use super::weights::Weights;
use super::{F32, dims4};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::Conv2d;
use crate::{Layout, Result};

register!(Depthwise, "depthwise", F32, layout(Layout::Nhwc), rank(4));

pub(super) struct Depthwise {
    op: Conv2d,
    /// A matrix with a row for each tap and a column for each channel.
    weights: Weights,
    epilogue: PreparedEpilogue,
}

impl Prepare for Depthwise {
    type Op = Conv2d;

    fn supports(op: &Conv2d, context: &PrepareContext) -> Result<(), Decline> {
        let [outputs, group_inputs, _, _] = dims4(constant_weights(context)?.dims());
        require(group_inputs == 1 && outputs == op.groups, "it mixes channels")?;
        PreparedEpilogue::supports(op.epilogue)
    }

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let filter = constant_weights(context)?;
        let [channels, _, height, width] = dims4(filter.dims());
        let taps = height * width;
        let packing = Packing::for_depthwise(context.device.cpu().isa(), taps, channels);
        let weights = Weights::pack(context.device.cpu(), packing, filter.data()?, [1, taps])?;
        Ok(Self { op: op.clone(), weights, epilogue: PreparedEpilogue::new(op.epilogue)? })
    }
}

impl Kernel for Depthwise {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let geometry = Geometry::of_conv(&self.op, context.inputs)?;
        let taps = self.weights.packing.depth();
        Ok(Arc::new(RowLaunch::new(self, context, geometry, taps)))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl RowKernel for Depthwise {
    fn epilogue(&self) -> &PreparedEpilogue {
        &self.epilogue
    }

    fn compute_rows(&self, _: &CpuContext, request: RowRequest, out: &mut [f32]) -> Result<()> {
        let RowRequest { source, geometry, rows, epilogue } = request;
        let window = window_of(source.adapt(geometry.down), geometry.across);
        ukernel::depthwise(source.image, &window, self.weights.packed(0)?, epilogue, rows, out);
        Ok(())
    }
}
