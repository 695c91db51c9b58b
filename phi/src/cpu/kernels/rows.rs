//! Convolutions that can compute a few image rows on their own, so that they can run alone or in a stack.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Image, MatrixMut};

use super::division::Division;
use super::epilogue::PreparedEpilogue;
use super::geometry::Geometry;
use super::strip::images;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Launch, SpecialiseContext};
use crate::ops::WindowAxis;
use crate::{DenseTensor, DeviceContext, Result};

/// A kernel that can compute some rows of one image of its result, on the calling thread.
pub(super) trait RowKernel: Send + Sync + 'static {
    fn epilogue(&self) -> &PreparedEpilogue;

    /// Fills `out`, which holds exactly the requested rows.
    fn compute_rows(&self, cpu: &CpuContext, request: RowRequest, out: &mut [f32]) -> Result<()>;
}

/// Some rows of a result, with all that a [`RowKernel`] needs to compute them.
pub(super) struct RowRequest<'a> {
    /// The input. It has at least the [source rows](Geometry::source_rows) of `rows`.
    pub source: Band<'a>,
    pub geometry: &'a Geometry,
    /// The image rows of the result to compute.
    pub rows: Range<usize>,
    /// The epilogue, whose residual holds exactly these rows.
    pub epilogue: &'a EpilogueArgs<'a>,
}

/// Consecutive rows of an image.
#[derive(Clone, Copy)]
pub(super) struct Band<'a> {
    /// The rows, as an image of their own.
    pub image: Image<'a>,
    /// Where they start in the whole image.
    pub first_row: usize,
}

impl<'a> Band<'a> {
    pub fn whole(image: Image<'a>) -> Self {
        Self { image, first_row: 0 }
    }

    /// Adapts a window's vertical axis from the whole image to the band: the rows above it count as padding.
    pub fn adapt(&self, down: WindowAxis) -> WindowAxis {
        WindowAxis { before: down.before + self.first_row, ..down }
    }
}

/// Runs a [`RowKernel`] over whole images, with their rows shared out between threads.
pub(super) struct RowLaunch<K> {
    kernel: Arc<K>,
    geometry: Geometry,
    division: Division,
}

impl<K: RowKernel> RowLaunch<K> {
    /// `depth` is the number of multiply-adds for an element of the result.
    pub fn new(kernel: Arc<K>, context: &SpecialiseContext, geometry: Geometry, depth: usize) -> Self {
        let pixels = geometry.pixel_axis(1);
        let division = Division::by_rows(context.device.cpu(), pixels, geometry.channels, depth + MOVE_COST);
        Self { kernel, geometry, division }
    }
}

impl<K: RowKernel> Launch for RowLaunch<K> {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let geometry = &self.geometry;
        let image_at = images(inputs[0].data()?, inputs[0].dims());
        self.kernel.epilogue().apply_to(inputs, &geometry.dims(), &mut outputs[0], |epilogue, out| {
            self.division.run(cpu, MatrixMut::new(out, geometry.channels), |block, out| {
                let request = RowRequest {
                    source: Band::whole(image_at(block.rows.section)),
                    geometry,
                    rows: geometry.rows_of(&block.rows.local),
                    epilogue: &epilogue.block(block.rows.global, block.columns.global),
                };
                self.kernel.compute_rows(cpu, request, out.into_slice())
            })
        })
    }
}
