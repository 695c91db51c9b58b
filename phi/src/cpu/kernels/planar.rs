//! The convolution of colour planes, which reads them where they lie.

use std::sync::Arc;

use ukernel::{Packing, Planes};

use super::epilogue::PreparedEpilogue;
use super::geometry::{Geometry, window_of};
use super::packed::constant_weights;
use super::rows::{RowKernel, RowLaunch, RowRequest};
use super::weights::Weights;
use super::{F32, dims4};
use crate::Result;
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::PlanarConv;

register!(Planar, "planes", F32);

pub(super) struct Planar {
    op: PlanarConv,
    /// A matrix with a row for each plane and tap, and a column for each channel of the result.
    weights: Weights,
    epilogue: PreparedEpilogue,
}

impl Prepare for Planar {
    type Op = PlanarConv;

    fn supports(PlanarConv(op): &PlanarConv, context: &PrepareContext) -> Result<(), Decline> {
        let [_, _, height, width] = dims4(constant_weights(context)?.dims());
        let window = ukernel::Window {
            size: [height, width],
            stride: op.window.stride.map(|stride| stride as usize),
            dilation: op.window.dilation.map(|dilation| dilation as usize),
            padding: [0; 2],
        };
        require(window.suits_planes(), "it has another window")?;
        require(op.groups == 1 && !op.epilogue.residual, "it has groups or a residual")?;
        PreparedEpilogue::supports(op.epilogue)
    }

    fn prepare(op: &PlanarConv, context: &PrepareContext) -> Result<Self, Decline> {
        let filter = constant_weights(context)?;
        let [outputs, planes, height, width] = dims4(filter.dims());
        let depth = planes * height * width;
        let packing = Packing::for_depthwise(context.device.cpu().isa(), depth, outputs);
        let weights = Weights::pack(context.device.cpu(), packing, filter.data()?, [1, depth])?;
        Ok(Self { op: op.clone(), weights, epilogue: PreparedEpilogue::new(op.0.epilogue)? })
    }
}

impl Kernel for Planar {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let geometry = Geometry::of_planar(&self.op, context.inputs)?;
        let depth = self.weights.packing.depth();
        Ok(Arc::new(RowLaunch::new(self, context, geometry, depth)))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

/// The source is always a whole image, since this is never an inner layer of a stack. Its data is read as planes.
impl RowKernel for Planar {
    fn epilogue(&self) -> &PreparedEpilogue {
        &self.epilogue
    }

    fn compute_rows(&self, _: &CpuContext, request: RowRequest, out: &mut [f32]) -> Result<()> {
        let RowRequest { source, geometry, rows, epilogue } = request;
        let Geometry { down, across, .. } = *geometry;
        let planes = Planes { data: source.image.data, height: down.input, width: across.input };
        ukernel::convolve_planes(
            planes,
            &window_of(down, across),
            self.weights.packed(0)?,
            epilogue,
            rows,
            out,
        );
        Ok(())
    }
}
