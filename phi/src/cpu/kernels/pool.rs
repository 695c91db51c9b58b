//! Pooling channels-last images.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{Fold, Isa, Matrix};

use super::reduce::{Folds, divide};
use super::{F32, dims4, reference_launch, units};
use crate::cpu::MOVE_COST;
use crate::cpu::split::{Segment, segments};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Pool2d, PoolRegion, Pooling, Regions};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Pool, "vector", F32, layout(Layout::Nhwc));

struct Pool(Pool2d);

impl Prepare for Pool {
    type Op = Pool2d;

    fn prepare(op: &Pool2d, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Pool {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let op = self.0.clone();
        let image = context.inputs[0];
        if image.numel() == 0 {
            return reference_launch(op, context);
        }
        let [_, height, width, channels] = dims4(image.dims());
        if op.region == PoolRegion::Adaptive([1, 1]) && op.pooling != Pooling::Max {
            let pixels = height * width;
            let divisor = if op.pooling == Pooling::Sum { 1.0 } else { pixels as f32 };
            return Ok(Arc::new(Folds::sum_rows(pixels, channels, divisor)));
        }
        let [down, across] = op.regions(image)?;
        Ok(Arc::new(PoolRegions { op, down, across, row_len: width * channels, channels }))
    }
}

/// A pooling of images of given extents.
///
/// It folds the rows of a region first, across all the regions beside it. That leaves a short horizontal fold for
/// each region, and both folds run over long vectors.
struct PoolRegions {
    op: Pool2d,
    down: Regions,
    across: Regions,
    /// The elements in a row of the image.
    row_len: usize,
    channels: usize,
}

impl PoolRegions {
    /// Sets `out` to the maximum or the sum of some rows, which may be none.
    fn fold(&self, isa: Isa, rows: Matrix, out: &mut [f32]) {
        if self.op.pooling == Pooling::Max {
            out.fill(f32::MIN);
            ukernel::fold_rows(isa, Fold::Max, rows, out);
        } else {
            out.fill(0.0);
            ukernel::fold_rows(isa, Fold::Sum, rows, out);
        }
    }

    /// Computes the pixels `columns` of one row of an image's result. `folded` is scratch for a row of the image.
    fn pool_row(
        &self,
        isa: Isa,
        image: &[f32],
        row: usize,
        columns: Range<usize>,
        folded: &mut [f32],
        out: &mut [f32],
    ) {
        let channels = self.channels;
        let row_span = self.down.span(row);
        let (image_rows, _) = row_span.clone();
        let (leftmost, _) = self.across.span(columns.start);
        let (rightmost, _) = self.across.span(columns.end - 1);
        let needed = leftmost.start * channels..rightmost.end * channels;
        // A region that lies wholly in the padding has no rows, and may start after the image's end.
        let from_first = image.get(image_rows.start * self.row_len + needed.start..).unwrap_or_default();
        let band = Matrix::strided(from_first, image_rows.len(), needed.len(), self.row_len);
        self.fold(isa, band, &mut folded[needed]);

        for (column, pixel) in columns.zip(out.chunks_exact_mut(channels)) {
            let column_span = self.across.span(column);
            let (image_columns, _) = column_span.clone();
            self.fold(isa, Matrix::new(units(folded, image_columns, channels), channels), pixel);
            divide(pixel, self.op.divisor(&row_span, &column_span) as f32);
        }
    }
}

impl Launch for PoolRegions {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let x = inputs[0].data::<f32>()?;
        let [batch, height, width, channels] = dims4(outputs[0].dims());
        let image_len = x.len() / batch;
        let out = outputs[0].data_mut::<f32>()?;
        let work_per_element = MOVE_COST * x.len().div_ceil(out.len());
        // Tasks are ranges of pixels and not of rows, since a pooled image often has only one row.
        cpu.split(out, channels, work_per_element, |pixels, mut out| {
            cpu.with_scratch(self.row_len, |folded| {
                for Segment { index: row, within: columns } in segments(pixels, width) {
                    let (own, rest) = std::mem::take(&mut out).split_at_mut(columns.len() * channels);
                    let image = &x[row / height * image_len..][..image_len];
                    self.pool_row(cpu.isa(), image, row % height, columns, folded, own);
                    out = rest;
                }
                Ok(())
            })
        })
    }
}
