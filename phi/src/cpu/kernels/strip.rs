//! A strip of an image as the left operand of a product.
//!
//! Each window of a convolution is one matrix row. The micro-kernel reads it in segments, where it lies in the
//! image, so no unfolded copy is made.

use std::ops::Range;

use smallvec::SmallVec;
use ukernel::{EpilogueArgs, Image, MatrixMut, Packed, Rows};

use super::{dims4, product};
use crate::Result;
use crate::cpu::CpuContext;
use crate::ops::WindowAxis;

/// The windows of a convolution over some channels of one image.
pub(super) struct Windows<'a> {
    pub image: Image<'a>,
    pub channels: Range<usize>,
    pub down: WindowAxis,
    pub across: WindowAxis,
    /// The number of windows side by side, which is the width of the result.
    pub per_row: usize,
}

/// Pixels that hold some windows whole, padding included.
struct Strip<'a> {
    /// The elements from the first window's first one on.
    data: &'a [f32],
    /// The distance between image rows, in pixels.
    width: usize,
    /// The distance between pixels, in elements.
    pixel_stride: usize,
}

impl Windows<'_> {
    /// Multiplies the windows of some image rows of the result by `weights`, giving a matrix row for each pixel.
    ///
    /// The weights' rows are ordered by filter row, filter column and channel. The windows are read in place
    /// unless they reach into the padding. Then the strip is first copied with its border, which costs little
    /// beside the product and leaves it in the cache.
    pub fn multiply(
        &self,
        cpu: &CpuContext,
        rows: Range<usize>,
        weights: Packed,
        epilogue: &EpilogueArgs,
        out: MatrixMut,
    ) -> Result<()> {
        let Self { image, down, across, .. } = *self;
        // The strip's place and size in the padded image.
        let top = rows.start * down.stride;
        let height = (rows.len() - 1) * down.stride + down.span();
        let width = (self.per_row - 1) * across.stride + across.span();

        let is_inside_vertically = top >= down.before && top + height <= down.before + image.height;
        if is_inside_vertically && across.before == 0 && width <= image.width {
            let start = (top - down.before) * image.width * image.channels + self.channels.start;
            let strip =
                Strip { data: &image.data[start..], width: image.width, pixel_stride: image.channels };
            return self.multiply_strip(cpu, strip, weights, epilogue, out);
        }
        let channels = self.channels.len();
        cpu.with_scratch(height.saturating_mul(width).saturating_mul(channels), |padded| {
            for (padded_y, row) in (top..).zip(padded.chunks_exact_mut(width * channels)) {
                match padded_y.checked_sub(down.before) {
                    Some(y) if y < image.height => self.copy_row_with_border(y, row),
                    _ => row.fill(0.0),
                }
            }
            self.multiply_strip(
                cpu,
                Strip { data: padded, width, pixel_stride: channels },
                weights,
                epilogue,
                out,
            )
        })
    }

    /// Fills `row` with the left padding, the chosen channels of image row `y`, and the right padding.
    fn copy_row_with_border(&self, y: usize, row: &mut [f32]) {
        let image = self.image;
        let channels = self.channels.len();
        let (left, rest) = row.split_at_mut(row.len().min(self.across.before * channels));
        let (middle, right) = rest.split_at_mut(rest.len().min(image.width * channels));
        left.fill(0.0);
        right.fill(0.0);

        let source = &image.data[y * image.width * image.channels..];
        if channels == image.channels {
            middle.copy_from_slice(&source[..middle.len()]);
            return;
        }
        for (to, from) in middle.chunks_exact_mut(channels).zip(source.chunks_exact(image.channels)) {
            to.copy_from_slice(&from[self.channels.clone()]);
        }
    }

    fn multiply_strip(
        &self,
        cpu: &CpuContext,
        strip: Strip,
        weights: Packed,
        epilogue: &EpilogueArgs,
        out: MatrixMut,
    ) -> Result<()> {
        let Self { down, across, .. } = *self;
        // The taps of a filter row are one segment if their channels follow each other in memory.
        let mut is_contiguous = across.dilation == 1 && strip.pixel_stride == self.channels.len();
        // An integer product's scales depend on its segments, so those must not depend on which strips were copied.
        if weights.packing().is_integer() && self.channels.len() < self.image.channels {
            is_contiguous = false;
        }
        let segments_per_row = if is_contiguous { 1 } else { across.taps };

        let count = down.taps * segments_per_row;
        let mut segments = SmallVec::<[usize; 32]>::new();
        if segments.try_reserve_exact(count).is_err() {
            bail!(ResourceExhausted, "cannot allocate the offsets of a filter's {count} taps");
        }
        for tap_y in 0..down.taps {
            for tap_x in 0..segments_per_row {
                let pixel = tap_y * down.dilation * strip.width + tap_x * across.dilation;
                segments.push(pixel * strip.pixel_stride);
            }
        }
        let windows = Rows {
            data: strip.data,
            width: self.per_row,
            stride: across.stride * strip.pixel_stride,
            image_row_stride: down.stride.saturating_mul(strip.width * strip.pixel_stride),
            segments: &segments,
        };
        product::gemm(cpu, windows, weights, epilogue, out)
    }
}

/// Returns a function that gives each image of a channels-last batch by its index.
pub(super) fn images<'a>(data: &'a [f32], dims: &[usize]) -> impl Fn(usize) -> Image<'a> + Sync + use<'a> {
    let [_, height, width, channels] = dims4(dims);
    let len = height * width * channels;
    move |index| Image { data: &data[index * len..][..len], height, width, channels }
}
