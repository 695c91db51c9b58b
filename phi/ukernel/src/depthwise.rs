//! Depthwise convolution over channels-last images.
//!
//! A tile is one vector of channels for a run of output pixels. Nothing is padded: filter rows that fall
//! outside the image are skipped, and so are columns. Common filters have an instance for each way of meeting the
//! left and right borders; other tiles test each column.

use std::ops::Range;

use crate::simd::{CACHE_LINE, Lanes, Routine, Vector};
use crate::{EpilogueArgs, Packed};

/// Output pixels per tile: enough sums in flight to hide the latency of a multiply-add.
const RUN: usize = 8;
/// Output lines that go through each tile's channels together, while their input is in the first-level cache.
const BAND: usize = 4;

/// A dense image, channels last.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Image<'a> {
    pub data: &'a [f32],
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

/// How a filter moves over an image. Each pair is vertical, horizontal.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Window {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Before the first row and column.
    pub padding: [usize; 2],
}

/// Computes the output lines `lines`, which `out` and the tail's residual hold exactly.
pub fn depthwise(
    image: Image,
    window: &Window,
    weights: Packed,
    tail: &EpilogueArgs,
    lines: Range<usize>,
    out: &mut [f32],
) {
    let packing = weights.packing;
    assert_eq!(packing.size(), [window.size[0] * window.size[1], image.channels]);
    assert_eq!(packing.panel_width, packing.isa.lanes());
    assert_eq!(image.data.len(), image.height * image.width * image.channels);
    let out_width = out.len() / (lines.len() * image.channels);
    tail.assert_fits([lines.len() * out_width, image.channels]);
    let job =
        Depthwise { image, window, weights: weights.data, tail, lines, out: out.as_mut_ptr(), out_width };
    // SAFETY: the sizes agree, and every coordinate is tested against the image.
    unsafe { packing.isa.enter(&job) }
}

struct Depthwise<'a> {
    image: Image<'a>,
    window: &'a Window,
    weights: &'a [f32],
    tail: &'a EpilogueArgs<'a>,
    lines: Range<usize>,
    out: *mut f32,
    out_width: usize,
}

/// An output line.
#[derive(Clone, Copy, Default)]
struct Line {
    /// The filter rows that meet the image, and the image line under the first of them.
    first_row: usize,
    rows: usize,
    first_line: usize,
    /// The index of its first pixel in the output.
    pixel: usize,
}

/// The tiles at one place in the lines of a band.
struct Site<'a> {
    job: &'a Depthwise<'a>,
    lines: &'a [Line],
    channels: Range<usize>,
    /// The first output pixel's place in its line, and how many pixels there are.
    x: usize,
    count: usize,
}

impl Routine for Depthwise<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let (width, channels) = (self.out_width, self.image.channels);
        let count = if width.div_ceil(RUN - 1) == width.div_ceil(RUN) { RUN - 1 } else { RUN }.min(width);
        for first in (0..self.lines.len()).step_by(BAND) {
            let mut band = [Line::default(); BAND];
            let band = &mut band[..BAND.min(self.lines.len() - first)];
            (first..).zip(&mut *band).for_each(|(index, line)| *line = self.line(index));
            // The last tile overlaps the one before, so that it is whole.
            for x in (0..width).step_by(count).map(|x| x.min(width - count)) {
                // SAFETY: the pixels exist.
                unsafe { Site { job: self, lines: band, channels: 0..channels, x, count }.run::<V>() }
            }
            let (start, len) = (first * width * channels, band.len() * width * channels);
            // SAFETY: these are the lines just stored.
            unsafe { self.tail.after_store::<V>(self.out.add(start), [1, len], 0) }
        }
    }
}

impl Depthwise<'_> {
    fn line(&self, index: usize) -> Line {
        let Window { size, stride, dilation, padding } = self.window;
        let top = (self.lines.start + index) * stride[0];
        let rows_above = |limit: usize| limit.saturating_sub(top).div_ceil(dilation[0]).min(size[0]);
        let first_row = rows_above(padding[0]);
        Line {
            first_row,
            rows: rows_above(padding[0] + self.image.height) - first_row,
            first_line: (top + first_row * dilation[0]).wrapping_sub(padding[0]),
            pixel: index * self.out_width,
        }
    }
}

impl Site<'_> {
    /// Calls the instances that fit.
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        let Depthwise { image, window, .. } = self.job;
        let (taps, stride, padding) = (window.size[1], window.stride[1], window.padding[1]);
        let before = padding.saturating_sub(self.x * stride);
        let after = ((self.x + self.count - 1) * stride + taps).saturating_sub(padding + image.width);
        let whole = image.channels - image.channels % V::LANES;
        macro_rules! instances {
            ($($taps:literal, $stride:literal: $(($before:literal, $after:literal))*;)*) => {
                // SAFETY: an instance is chosen by how its columns meet the image.
                unsafe {
                    self.channels = 0..whole;
                    match (window.dilation[1], taps, stride, before, after) {
                        $($((1, $taps, $stride, $before, $after) if self.count >= RUN - 1 => match self.count {
                            RUN => V::enter(&Tiles::<RUN, $taps, $stride, false, $before, $after>(&self)),
                            _ => V::enter(&Tiles::<{ RUN - 1 }, $taps, $stride, false, $before, $after>(&self)),
                        },)*)*
                        _ => self.channels.end = 0,
                    }
                    self.channels = self.channels.end..image.channels;
                    match (window.dilation[1], taps, stride) {
                        _ if self.channels.is_empty() => {}
                        $((1, $taps, $stride) => V::enter(&Tiles::<RUN, $taps, $stride, true, 0, 0>(&self)),)*
                        _ => V::enter(&Tiles::<RUN, 0, 0, true, 0, 0>(&self)),
                    }
                }
            };
        }
        instances! {
            3, 1: (0, 0) (1, 0) (0, 1) (1, 1);
            3, 2: (0, 0) (1, 0) (0, 1);
            5, 1: (0, 0) (2, 0) (0, 2) (2, 2);
            5, 2: (0, 0) (2, 0) (0, 1) (2, 1);
        }
    }
}

/// The instance for `COUNT` pixels, of a filter `TAPS` wide at horizontal stride `STRIDE`. Zero taps means any
/// filter. Unless it is `CHECKED`, its vectors are whole and just the first `BEFORE` and the last `AFTER` of the
/// columns that it reads are padding.
struct Tiles<
    'a,
    const COUNT: usize,
    const TAPS: usize,
    const STRIDE: usize,
    const CHECKED: bool,
    const BEFORE: usize,
    const AFTER: usize,
>(&'a Site<'a>);

impl<
    const COUNT: usize,
    const TAPS: usize,
    const STRIDE: usize,
    const CHECKED: bool,
    const BEFORE: usize,
    const AFTER: usize,
> Routine for Tiles<'_, COUNT, TAPS, STRIDE, CHECKED, BEFORE, AFTER>
{
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Site { job, lines, x, count, .. } = *self.0;
        let Depthwise { image, window: &window, weights, tail: &tail, out, .. } = *job;
        let (channels, taps) = (image.channels, if TAPS == 0 { window.size[1] } else { TAPS });
        let (line_len, count) = (image.width * channels, if CHECKED { count } else { COUNT });
        // The image column under the first tap. Left of the image it has wrapped around, so that one
        // comparison tests both borders.
        let left = (x * window.stride[1]).wrapping_sub(window.padding[1]);
        let corner = image.data.as_ptr().wrapping_add(left.wrapping_mul(channels));

        // A cache line is used up before the next output line, which may evict it.
        for first in self.0.channels.clone().step_by(CACHE_LINE) {
            for line in lines {
                let mut channel = first;
                while channel < self.0.channels.end.min(first + CACHE_LINE) {
                    let lanes =
                        if CHECKED { Lanes::<V>::First(V::mask(channels - channel)) } else { Lanes::All };
                    let panel = weights.as_ptr().wrapping_add(channel * window.size[0] * taps);
                    // SAFETY: `CHECKED` tiles test what the caller could not promise.
                    unsafe {
                        let bias = match tail.bias {
                            Some(bias) => lanes.load(bias.as_ptr().add(channel)),
                            None => V::splat(0.0),
                        };
                        let mut sums = [[bias]; COUNT];
                        let mut pixels =
                            corner.wrapping_add(line.first_line.wrapping_mul(line_len)).wrapping_add(channel);
                        let mut filter_row = panel.add(line.first_row * taps * V::LANES);
                        macro_rules! pixel {
                            ($offset:expr) => {
                                match CHECKED && left.wrapping_add($offset) >= image.width {
                                    true => V::splat(0.0),
                                    false => lanes.load(pixels.wrapping_add($offset * channels)),
                                }
                            };
                        }
                        for _ in 0..line.rows {
                            for tap in 0..if TAPS == 0 { taps } else { 0 } {
                                let weight = V::load(filter_row.add(tap * V::LANES));
                                for i in 0..COUNT {
                                    let pixel = pixel!(i * window.stride[1] + tap * window.dilation[1]);
                                    sums[i][0] = pixel.mul_add(weight, sums[i][0]);
                                }
                            }
                            let mut weight = [V::splat(0.0); TAPS];
                            for tap in 0..TAPS {
                                weight[tap] = V::load(filter_row.add(tap * V::LANES));
                            }
                            // Each pixel is loaded once and feeds every output that it belongs to. The
                            // columns are spelt out because the compiler would not unroll so long a loop.
                            macro_rules! columns {
                            ($($offset:literal)*) => {$(
                                if (BEFORE..(COUNT - 1) * STRIDE + TAPS - AFTER).contains(&$offset) {
                                    let pixel = pixel!($offset);
                                    for i in 0..COUNT {
                                        let tap = usize::wrapping_sub($offset, i * STRIDE);
                                        if tap < TAPS {
                                            sums[i][0] = pixel.mul_add(weight[tap], sums[i][0]);
                                        }
                                    }
                                }
                            )*};
                        }
                            columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                            pixels = pixels.wrapping_add(window.dilation[0].wrapping_mul(line_len));
                            filter_row = filter_row.add(taps * V::LANES);
                        }

                        if let Some(residual) = tail.residual {
                            for i in 0..COUNT {
                                if i < count {
                                    let at = (line.pixel + x + i) * residual.stride + channel;
                                    sums[i][0] = sums[i][0] + lanes.load(residual.data.as_ptr().add(at));
                                }
                            }
                        }
                        let out = out.add((line.pixel + x) * channels + channel);
                        tail.store(
                            &sums,
                            #[inline(always)]
                            |i, _, value| {
                                if i < count {
                                    lanes.store(out.add(i * channels), value);
                                }
                            },
                        );
                    }
                    channel += V::LANES;
                }
            }
        }
    }
}
