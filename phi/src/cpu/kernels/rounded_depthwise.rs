//! The depthwise convolutions of quantised models.
//!
//! Their sums are too short to gain by integers. So a few rows of the input are rounded into scratch, and the `float32`
//! kernel reads them from the cache.

use std::sync::Arc;

use ukernel::{Activation, Image};

use super::depthwise::Depthwise;
use super::division::pieces;
use super::elementwise::quantiser;
use super::epilogue::PreparedEpilogue;
use super::geometry::Geometry;
use super::rows::{Band, RowKernel, RowLaunch, RowRequest};
use super::{F32, INT8_WEIGHTS};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Conv2d, Quantized};
use crate::{Fact, Layout, Result};

register!(RoundedDepthwise, "depthwise", F32, layout(Layout::Nhwc), operand_dtypes(INT8_WEIGHTS), rank(1));

/// About this many elements of the input are rounded at a time: a part of the second-level cache.
const ROUNDED_LEN: usize = 48 << 10;
/// The rows between two steps are rounded twice, so a step has at least this many rows of the result.
const MIN_STEP_ROWS: usize = 8;

pub(super) struct RoundedDepthwise {
    op: Conv2d,
    rounding: Activation,
    /// The convolution of the steps, whose weights have the scales in them.
    depthwise: Depthwise,
}

impl Prepare for RoundedDepthwise {
    type Op = Quantized<Conv2d>;

    fn supports(op: &Self::Op, context: &PrepareContext) -> Result<(), Decline> {
        context.constant(1).ok_or("the filter is computed at run time")?;
        Depthwise::supports(&op.product, context)
    }

    fn prepare(op: &Self::Op, context: &PrepareContext) -> Result<Self, Decline> {
        let steps = context.constant(1).ok_or("the filter is computed at run time")?;
        let filter = Fact::from(op.scaled_weights(steps)?);
        let mut inputs = context.inputs.to_vec();
        inputs[1] = &filter;
        Ok(Self {
            op: op.product.clone(),
            rounding: Activation::Quantise { quantiser: quantiser(op.quantization.rounding), step: 1.0 },
            depthwise: Depthwise::prepare(&op.product, &PrepareContext { inputs: &inputs, ..*context })?,
        })
    }
}

impl Kernel for RoundedDepthwise {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let geometry = Geometry::of_conv(&self.op, context.inputs)?;
        let taps = geometry.down.taps * geometry.across.taps;
        Ok(Arc::new(RowLaunch::new(self, context, geometry, taps)))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl RowKernel for RoundedDepthwise {
    fn epilogue(&self) -> &PreparedEpilogue {
        self.depthwise.epilogue()
    }

    fn compute_rows(&self, cpu: &CpuContext, request: RowRequest, out: &mut [f32]) -> Result<()> {
        let RowRequest { source, geometry, rows, epilogue } = request;
        let source_row_len = source.image.width * source.image.channels;
        let rows_in_cache = ROUNDED_LEN / source_row_len.max(1) / geometry.down.stride;
        let step_rows = rows_in_cache.max(MIN_STEP_ROWS).min(rows.len());

        cpu.with_scratch(geometry.max_source_rows(step_rows) * source_row_len, |scratch| {
            for (step, out) in
                pieces(rows.clone(), step_rows).zip(out.chunks_mut(step_rows * geometry.row_len()))
            {
                let needed = geometry.source_rows(&step);
                let rounded = &mut scratch[..needed.len() * source_row_len];
                let start = needed.start.saturating_sub(source.first_row) * source_row_len;
                ukernel::map(
                    cpu.isa(),
                    self.rounding,
                    None,
                    Some(&source.image.data[start..][..rounded.len()]),
                    rounded,
                );

                let image = Image { data: rounded, height: needed.len(), ..source.image };
                let first_pixel = (step.start - rows.start) * geometry.width;
                let pixels = first_pixel..first_pixel + step.len() * geometry.width;
                let request = RowRequest {
                    source: Band { image, first_row: needed.start },
                    geometry,
                    rows: step,
                    epilogue: &epilogue.block(pixels, 0..geometry.channels),
                };
                self.depthwise.compute_rows(cpu, request, out)?;
            }
            Ok(())
        })
    }
}
