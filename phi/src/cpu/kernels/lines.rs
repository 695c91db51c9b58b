//! Computing a convolution a few lines at a time.

use std::ops::Range;

use ukernel::{EpilogueArgs, Image};

use super::product::PreparedEpilogue;
use crate::cpu::CpuContext;
use crate::ops::{Conv2d, Conv2dTranspose, Layer, WindowAxis};
use crate::{DenseTensor, Result};

/// A kernel that can compute some lines of a result on their own, on the calling thread.
pub(super) trait ByLines: Send + Sync {
    fn finish(&self) -> &PreparedEpilogue;

    /// `band` has at least their [sources](Geometry::sources). `out` and the tail's residual hold them exactly.
    fn lines(
        &self,
        cpu: &CpuContext,
        band: Band,
        geometry: &Geometry,
        lines: Range<usize>,
        tail: &EpilogueArgs,
        out: &mut [f32],
    ) -> Result<()>;
}

/// Some lines of an image. To a window, the lines above them are just more padding.
#[derive(Clone, Copy)]
pub(super) struct Band<'a> {
    pub image: Image<'a>,
    pub first_line: usize,
}

impl<'a> Band<'a> {
    pub fn whole(image: Image<'a>) -> Self {
        Self { image, first_line: 0 }
    }

    /// Sweeps over the whole image, as sweeps over these lines.
    pub fn shift(&self, [down, across]: [WindowAxis; 2]) -> [WindowAxis; 2] {
        [WindowAxis { before: down.before + self.first_line, ..down }, across]
    }
}

/// How a convolution meets a given image.
pub(super) struct Geometry {
    pub sweeps: [WindowAxis; 2],
    /// Of the result.
    pub dims: [usize; 4],
    is_transposed: bool,
}

impl Geometry {
    pub fn of(layer: &Layer, inputs: &[&DenseTensor]) -> Result<Self> {
        match layer {
            Layer::Conv(op) => Self::of_conv(op, inputs),
            Layer::Transposed(op) => Self::of_transposed(op, inputs),
        }
    }

    pub fn of_conv(op: &Conv2d, inputs: &[&DenseTensor]) -> Result<Self> {
        op.geometry(inputs).map(|(sweeps, dims)| Self { sweeps, dims, is_transposed: false })
    }

    pub fn of_transposed(op: &Conv2dTranspose, inputs: &[&DenseTensor]) -> Result<Self> {
        op.geometry(inputs).map(|(sweeps, dims)| Self { sweeps, dims, is_transposed: true })
    }

    pub fn line_len(&self) -> usize {
        self.dims[2] * self.dims[3]
    }

    /// How many lines of the result come from one of the image, if that is more than one.
    pub fn growth(&self) -> usize {
        if self.is_transposed { self.sweeps[0].stride } else { 1 }
    }

    /// The lines of the image that these of the result depend on.
    pub fn sources(&self, lines: &Range<usize>) -> Range<usize> {
        let (down @ WindowAxis { stride, before, input, .. }, last) = (self.sweeps[0], lines.end - 1);
        let (start, end) = match self.is_transposed {
            true => (
                (lines.start + before + 1).saturating_sub(down.span()).div_ceil(stride),
                (last + before) / stride + 1,
            ),
            false => (
                (lines.start * stride).saturating_sub(before),
                (last * stride + down.span()).saturating_sub(before),
            ),
        };
        start.min(input)..end.min(input)
    }

    /// The most sources that `count` lines in a row can have.
    pub fn most_sources(&self, count: usize) -> usize {
        let down = self.sweeps[0];
        let most = match self.is_transposed {
            true => (count + down.span() - 1).div_ceil(down.stride),
            false => (count - 1) * down.stride + down.span(),
        };
        most.min(down.input)
    }
}

/// Runs a kernel over whole images, with the lines shared out between threads.
pub(super) fn run(
    kernel: &impl ByLines,
    cpu: &CpuContext,
    geometry: &Geometry,
    work_per_element: usize,
    inputs: &[&DenseTensor],
    out: &mut DenseTensor,
) -> Result<()> {
    let (image, [_, height, width, channels]) =
        (super::strip::images(inputs[0].data()?, inputs[0].dims()), geometry.dims);
    kernel.finish().around(inputs, &geometry.dims, out, |tail, out| {
        cpu.split_planes(out, [height, width * channels], work_per_element, |index, lines, out| {
            let pixels = (index * height + lines.start) * width..(index * height + lines.end) * width;
            kernel.lines(
                cpu,
                Band::whole(image(index)),
                geometry,
                lines,
                &tail.block(pixels, 0..channels),
                out,
            )
        })
    })
}
