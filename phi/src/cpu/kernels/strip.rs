//! A band of an image as the left operand of a product.

use std::ops::Range;

use smallvec::SmallVec;
use ukernel::{Image, Rows};

use crate::Result;
use crate::cpu::CpuContext;
use crate::ops::WindowAxis;

/// The windows of a convolution over some channels of one image.
pub(super) struct Windows<'a> {
    pub image: Image<'a>,
    pub channels: Range<usize>,
    pub sweeps: [WindowAxis; 2],
    /// The number of windows in a line.
    pub per_line: usize,
}

impl Windows<'_> {
    /// Lends the windows of `lines` as rows, each ordered by filter row, filter column and channel.
    ///
    /// They are read in place unless they reach into the padding. Then the band is first copied with its
    /// border, which costs little beside the product and leaves it in the cache.
    pub fn with_rows(
        &self,
        cpu: &CpuContext,
        lines: Range<usize>,
        work: impl FnOnce(Rows) -> Result<()>,
    ) -> Result<()> {
        let ([down, across], image) = (self.sweeps, self.image);
        let top = lines.start * down.stride;
        let height = (lines.len() - 1) * down.stride + down.span();
        let width = (self.per_line - 1) * across.stride + across.span();
        if top >= down.before
            && top + height <= down.before + image.height
            && across.before == 0
            && width <= image.width
        {
            let start = (top - down.before) * image.width * image.channels + self.channels.start;
            return self.lend(&image.data[start..], image.width, image.channels, work);
        }
        let channels = self.channels.len();
        cpu.with_scratch(height.saturating_mul(width).saturating_mul(channels), |band| {
            for (y, line) in (top..).zip(band.chunks_exact_mut(width * channels)) {
                self.copy_line(y.checked_sub(down.before).filter(|&y| y < image.height), line);
            }
            self.lend(band, width, channels, work)
        })
    }

    fn copy_line(&self, y: Option<usize>, line: &mut [f32]) {
        let (image, channels) = (self.image, self.channels.len());
        let Some(y) = y else { return line.fill(0.0) };
        let (left, rest) = line.split_at_mut(line.len().min(self.sweeps[1].before * channels));
        let (middle, right) = rest.split_at_mut(rest.len().min(image.width * channels));
        let source = &image.data[y * image.width * image.channels..];
        left.fill(0.0);
        right.fill(0.0);
        if channels == image.channels {
            return middle.copy_from_slice(&source[..middle.len()]);
        }
        for (to, from) in middle.chunks_exact_mut(channels).zip(source.chunks_exact(image.channels)) {
            to.copy_from_slice(&from[self.channels.clone()]);
        }
    }

    /// `data` starts at the first window, and has lines of `width` pixels that are `pixel` elements apart.
    fn lend(
        &self,
        data: &[f32],
        width: usize,
        pixel: usize,
        work: impl FnOnce(Rows) -> Result<()>,
    ) -> Result<()> {
        let [down, across] = self.sweeps;
        // The taps of a filter row are one segment if their channels follow each other in memory.
        let per_row = if across.dilation == 1 && pixel == self.channels.len() { 1 } else { across.taps };
        let start = |i: usize| (i / per_row * down.dilation * width + i % per_row * across.dilation) * pixel;
        let segments: SmallVec<[usize; 32]> = (0..down.taps * per_row).map(start).collect();
        let (stride, line_stride) = (across.stride * pixel, down.stride.saturating_mul(width * pixel));
        work(Rows { data, per_line: self.per_line, stride, line_stride, segments: &segments })
    }
}

/// The images of a batch, channels last.
pub(super) fn images<'a>(data: &'a [f32], dims: &[usize]) -> impl Fn(usize) -> Image<'a> + Sync + use<'a> {
    let [_, height, width, channels] = super::dims4(dims);
    let len = height * width * channels;
    move |index| Image { data: &data[index * len..][..len], height, width, channels }
}
