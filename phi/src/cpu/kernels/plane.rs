//! Convolution of one channel to one, such as a blur. Its vectors hold neighbouring pixels, and not channels.

use std::sync::Arc;

use ukernel::Share;

use super::division::pieces;
use super::epilogue::{PreparedEpilogue, apply_in_place};
use super::geometry::Geometry;
use super::packed::constant_weights;
use super::rows::{RowKernel, RowLaunch, RowRequest};
use super::{F32, dims4};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Buffer, Conv2d};
use crate::{DenseTensor, Layout, Result};

register!(Plane, "plane", F32, layout(Layout::Nhwc), rank(8));

/// The pixels of the result that are computed together: few enough for their source to stay in the cache.
const BAND_LEN: usize = 8 << 10;

struct Plane {
    op: Conv2d,
    filter: DenseTensor,
    epilogue: PreparedEpilogue,
}

impl Prepare for Plane {
    type Op = Conv2d;

    fn supports(op: &Conv2d, context: &PrepareContext) -> Result<(), Decline> {
        let [outputs, inputs, _, _] = dims4(constant_weights(context)?.dims());
        require(outputs == 1 && inputs == 1, "it has several channels")?;
        require(op.window.stride[1] == 1, "it skips columns")?;
        PreparedEpilogue::supports(op.epilogue)
    }

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let filter = constant_weights(context)?.clone();
        Ok(Self { op: op.clone(), filter, epilogue: PreparedEpilogue::new(op.epilogue)? })
    }
}

impl Kernel for Plane {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let geometry = Geometry::of_conv(&self.op, context.inputs)?;
        let taps = self.filter.numel();
        Ok(Arc::new(RowLaunch::new(self, context, geometry, taps)))
    }
}

impl RowKernel for Plane {
    fn epilogue(&self) -> &PreparedEpilogue {
        &self.epilogue
    }

    fn compute_rows(&self, cpu: &CpuContext, request: RowRequest, out: &mut [f32]) -> Result<()> {
        let RowRequest { source, geometry, rows, epilogue } = request;
        let image = source.image;
        let down = source.adapt(geometry.down);
        let Geometry { across, width, .. } = *geometry;
        let padded_width = across.padded();
        let taps = Buffer::collect(self.filter.data::<f32>()?.iter().enumerate().map(|(tap, &weight)| {
            let offset =
                tap / across.taps * down.dilation * padded_width + tap % across.taps * across.dilation;
            Share { offset, weight }
        }))?;

        let band_rows = BAND_LEN.div_ceil(width);
        for (band, out) in pieces(rows, band_rows).zip(out.chunks_mut(band_rows * width)) {
            let height = (band.len() - 1) * down.stride + down.span();
            cpu.with_scratch(height.saturating_mul(padded_width), |padded| {
                padded.fill(0.0);
                for (padded_y, row) in (band.start * down.stride..).zip(padded.chunks_exact_mut(padded_width))
                {
                    if let Some(y) = padded_y.checked_sub(down.before).filter(|&y| y < image.height) {
                        row[across.before..][..image.width]
                            .copy_from_slice(&image.data[y * image.width..][..image.width]);
                    }
                }
                for (y, row) in out.chunks_exact_mut(width).enumerate() {
                    ukernel::blend(cpu.isa(), &padded[y * down.stride * padded_width..], &taps, 1.0, row);
                }
                Ok(())
            })?;
        }
        apply_in_place(cpu.isa(), epilogue, out);
        Ok(())
    }
}
