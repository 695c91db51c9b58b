//! Dense and grouped convolution as a matrix product, with a matrix row for each pixel of the result.

use std::sync::Arc;

use ukernel::{EpilogueArgs, Matrix, MatrixMut, Packing};

use super::division::{Axis, Division};
use super::epilogue::PreparedEpilogue;
use super::geometry::Geometry;
use super::int16::Int16;
use super::packed::{PackedProduct, constant_weights};
use super::product::{self, ProductSize};
use super::rows::{RowKernel, RowRequest};
use super::strip::{Windows, images};
use super::weights::Weights;
use super::{F32, dims4};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Conv2d, WindowAxis};
use crate::{DenseTensor, DeviceContext, Layout, Precision, Result};

register!(DenseConv, "gemm", F32, layout(Layout::Nhwc));
register!(Int16<DenseConv>, "gemm_int16", F32, layout(Layout::Nhwc), precision(Precision::Fast), rank(1));

/// The direct form of a convolution, which takes any window and any number of groups.
pub(super) struct DenseConv {
    op: Conv2d,
    /// A matrix for each group, with its rows ordered by tap and then by input channel.
    pub weights: Weights,
    epilogue: PreparedEpilogue,
}

impl PackedProduct for DenseConv {
    fn packing(op: &Conv2d, context: &PrepareContext) -> Result<Packing, Decline> {
        let [outputs, group_inputs, height, width] = dims4(constant_weights(context)?.dims());
        Ok(Packing::for_gemm(context.device.cpu().isa(), height * width * group_inputs, outputs / op.groups))
    }

    fn new(cpu: &CpuContext, op: &Conv2d, filter: &DenseTensor, packing: Packing) -> Result<Self, Decline> {
        let [_, _, height, width] = dims4(filter.dims());
        let weights = Weights::pack_filters(cpu, packing, filter.data()?, op.groups, height * width)?;
        Ok(Self { op: op.clone(), weights, epilogue: PreparedEpilogue::new(op.epilogue)? })
    }
}

impl Prepare for DenseConv {
    type Op = Conv2d;

    fn supports(op: &Conv2d, context: &PrepareContext) -> Result<(), Decline> {
        constant_weights(context)?;
        PreparedEpilogue::supports(op.epilogue)
    }

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        Self::in_floats(op, context)
    }
}

impl Kernel for DenseConv {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let geometry = Geometry::of_conv(&self.op, context.inputs)?;
        let Geometry { down, across, .. } = geometry;
        let is_pointwise = maps_pixel_to_pixel(down) && maps_pixel_to_pixel(across);
        let group_inputs = context.inputs[1].dims()[1];

        let mut rows = geometry.pixel_axis(1);
        // Each further image row of the result reads this many new elements of a group.
        let mut footprint = down.stride.min(down.taps) * across.input * group_inputs;
        if is_pointwise {
            // The whole batch is one matrix, which may be cut at any pixel.
            rows = Axis::plain(rows.len());
            footprint = group_inputs;
        }
        let size = ProductSize { rows, footprint, packing: self.weights.packing, groups: self.op.groups };
        let division = size.divide(context.device.cpu());
        Ok(Arc::new(DenseLaunch { kernel: self, geometry, group_inputs, is_pointwise, division }))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        self.weights.packing.is_integer() && self.epilogue.is_residual(operand)
    }
}

/// Whether each position along this axis reads just the pixel at the same position.
fn maps_pixel_to_pixel(axis: WindowAxis) -> bool {
    axis.taps == 1 && axis.stride == 1 && axis.padded() == axis.input
}

/// A [`DenseConv`] for images of one size.
struct DenseLaunch {
    kernel: Arc<DenseConv>,
    geometry: Geometry,
    /// The input channels of one group.
    group_inputs: usize,
    /// Whether each window is one pixel, so that the input already is the left operand.
    is_pointwise: bool,
    division: Division,
}

impl Launch for DenseLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let input = inputs[0];
        self.kernel.epilogue.apply_to(inputs, &self.geometry.dims(), &mut outputs[0], |epilogue, out| {
            let out = MatrixMut::new(out, self.geometry.channels);
            if self.is_pointwise {
                let pixels = Matrix::new(input.data()?, input.dims()[3]);
                product::multiply_divided(cpu, &self.division, pixels, &self.kernel.weights, epilogue, out)
            } else {
                self.multiply_windows(cpu, input, epilogue, out)
            }
        })
    }
}

impl DenseLaunch {
    fn multiply_windows(
        &self,
        cpu: &CpuContext,
        input: &DenseTensor,
        epilogue: &EpilogueArgs,
        out: MatrixMut,
    ) -> Result<()> {
        let geometry = &self.geometry;
        let image_at = images(input.data()?, input.dims());
        self.division.run(cpu, out, |block, out| {
            let group = block.columns.section;
            let windows = Windows {
                image: image_at(block.rows.section),
                channels: group * self.group_inputs..(group + 1) * self.group_inputs,
                down: geometry.down,
                across: geometry.across,
                per_row: geometry.width,
            };
            let weights = self.kernel.weights.packed(group)?.columns(block.columns.local);
            let epilogue = epilogue.block(block.rows.global, block.columns.global);
            windows.multiply(cpu, geometry.rows_of(&block.rows.local), weights, &epilogue, out)
        })
    }
}

/// A stack uses this only for a convolution of one group.
impl RowKernel for DenseConv {
    fn epilogue(&self) -> &PreparedEpilogue {
        &self.epilogue
    }

    fn compute_rows(&self, cpu: &CpuContext, request: RowRequest, out: &mut [f32]) -> Result<()> {
        let RowRequest { source, geometry, rows, epilogue } = request;
        let windows = Windows {
            image: source.image,
            channels: 0..source.image.channels,
            down: source.adapt(geometry.down),
            across: geometry.across,
            per_row: geometry.width,
        };
        windows.multiply(cpu, rows, self.weights.packed(0)?, epilogue, MatrixMut::new(out, geometry.channels))
    }
}
