//! Depthwise convolution over channels-last images.
//!
//! A tile is one vector of channels for a run of output pixels. Nothing is padded: filter rows that fall
//! outside the image are skipped, and so are columns. Common filters have an instance for each way of meeting the
//! left and right borders; other tiles test each column.

use std::ops::Range;

use crate::simd::{CACHE_LINE, Lanes, Routine, Vector, prefetch_near};
use crate::{EpilogueArgs, Image, Packed};

/// The most output pixels in a tile: enough sums in flight to hide the latency of a multiply-add.
const RUN: usize = 8;
/// The output rows that go through each tile's channels together, while their input is in the first-level cache.
const BAND: usize = 12;

/// How a filter moves over an image. Each pair is vertical, horizontal.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The number of taps.
    pub size: [usize; 2],
    /// The distance between windows.
    pub stride: [usize; 2],
    /// The distance between taps.
    pub dilation: [usize; 2],
    /// The zeros before the first row and column.
    pub padding: [usize; 2],
}

/// Computes some image rows of the result, which `out` and the epilogue's residual hold exactly.
pub fn depthwise(
    image: Image,
    window: &Window,
    weights: Packed,
    epilogue: &EpilogueArgs,
    rows: Range<usize>,
    out: &mut [f32],
) {
    let packing = weights.packing;
    assert_eq!(packing.size(), [window.size[0] * window.size[1], image.channels]);
    assert_eq!(packing.panel_width, packing.isa.lanes());
    image.assert_complete();
    let out_width = out.len() / (rows.len() * image.channels);
    epilogue.assert_fits(rows.len() * out_width, image.channels);
    let routine =
        Depthwise { image, window, weights: weights.data, epilogue, rows, out: out.as_mut_ptr(), out_width };
    // SAFETY: the sizes agree, and every coordinate is tested against the image.
    unsafe { packing.isa.enter(&routine) }
}

/// The checked arguments of [`depthwise`].
struct Depthwise<'a> {
    image: Image<'a>,
    window: &'a Window,
    weights: &'a [f32],
    epilogue: &'a EpilogueArgs<'a>,
    rows: Range<usize>,
    out: *mut f32,
    out_width: usize,
}

/// An image row of the result, and how its windows meet the image vertically.
#[derive(Clone, Copy, Default)]
struct OutputRow {
    /// The first filter row that meets the image.
    first_filter_row: usize,
    /// The number of filter rows that meet the image.
    filter_rows: usize,
    /// The image row under the first of them.
    first_image_row: usize,
    /// The index of the row's first pixel in the output.
    first_pixel: usize,
}

impl Routine for Depthwise<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let width = self.out_width;
        let channels = self.image.channels;
        // Shorter tiles repeat fewer pixels, so they are used unless it takes more of them.
        let preferred_count = if width.div_ceil(RUN - 1) == width.div_ceil(RUN) { RUN - 1 } else { RUN };
        let count = preferred_count.min(width);
        for first in (0..self.rows.len()).step_by(BAND) {
            let mut band = [OutputRow::default(); BAND];
            let band = &mut band[..BAND.min(self.rows.len() - first)];
            for (i, row) in band.iter_mut().enumerate() {
                *row = self.output_row(first + i);
            }
            for x in (0..width).step_by(count) {
                // The last tile overlaps the one before, so that it is whole.
                let x = x.min(width - count);
                let block = Block { arguments: self, rows: band, channels: 0..channels, x, count };
                // SAFETY: the pixels exist.
                unsafe { block.compute::<V>() }
            }
            let stored = self.out.wrapping_add(first * width * channels);
            // SAFETY: these are the rows that were just stored.
            unsafe { self.epilogue.after_store::<V>(stored, 1, band.len() * width * channels, 0) }
        }
    }
}

impl Depthwise<'_> {
    /// Describes a row by its index in the output.
    fn output_row(&self, index: usize) -> OutputRow {
        let Window { size: [taps, _], stride: [stride, _], dilation: [dilation, _], padding: [padding, _] } =
            *self.window;
        // `top` and `limit` are rows of the padded image.
        let top = (self.rows.start + index) * stride;
        let filter_rows_above = |limit: usize| limit.saturating_sub(top).div_ceil(dilation).min(taps);
        let first_filter_row = filter_rows_above(padding);
        OutputRow {
            first_filter_row,
            filter_rows: filter_rows_above(padding + self.image.height) - first_filter_row,
            first_image_row: (top + first_filter_row * dilation).wrapping_sub(padding),
            first_pixel: index * self.out_width,
        }
    }
}

/// The tiles that have the same columns in all rows of a band.
struct Block<'a> {
    arguments: &'a Depthwise<'a>,
    rows: &'a [OutputRow],
    channels: Range<usize>,
    /// The column of the first output pixel.
    x: usize,
    /// The number of output pixels in a tile.
    count: usize,
}

impl Block<'_> {
    /// Computes the channels by an unchecked instance as far as one fits, and the rest by a checked one.
    ///
    /// # Safety
    /// The block's pixels must exist in the output.
    #[inline(always)]
    unsafe fn compute<V: Vector>(mut self) {
        let Depthwise { image, window, .. } = self.arguments;
        let Window { size: [_, taps], stride: [_, stride], dilation: [_, dilation], padding: [_, padding] } =
            **window;
        // Of the columns that a tile reads, this many lie left of the image, and this many right of it.
        let before = padding.saturating_sub(self.x * stride);
        let after = ((self.x + self.count - 1) * stride + taps).saturating_sub(padding + image.width);
        let left_over = if V::MASKS_ARE_FREE { 0 } else { image.channels % V::LANES };
        // Each entry is `taps, stride:` and then the pairs of `(before, after)` that have an unchecked instance.
        macro_rules! instances {
            ($($taps:literal, $stride:literal: $(($before:literal, $after:literal))*;)*) => {
                self.channels = 0..image.channels - left_over;
                match (dilation, taps, stride, before, after) {
                    $($((1, $taps, $stride, $before, $after) if self.count >= RUN - 1 => match self.count {
                        RUN => V::enter(&Tiles::<RUN, $taps, $stride, false, $before, $after>(&self)),
                        _ => V::enter(&Tiles::<{ RUN - 1 }, $taps, $stride, false, $before, $after>(&self)),
                    },)*)*
                    _ => self.channels.end = 0,
                }
                self.channels = self.channels.end..image.channels;
                match (dilation, taps, stride) {
                    _ if self.channels.is_empty() => {}
                    $((1, $taps, $stride) => V::enter(&Tiles::<RUN, $taps, $stride, true, 0, 0>(&self)),)*
                    _ => V::enter(&Tiles::<RUN, 0, 0, true, 0, 0>(&self)),
                }
            };
        }
        // SAFETY: an instance is chosen by how its columns meet the image.
        unsafe {
            instances! {
                3, 1: (0, 0) (1, 0) (0, 1) (1, 1);
                3, 2: (0, 0) (1, 0) (0, 1);
                5, 1: (0, 0) (2, 0) (0, 2) (2, 2);
                5, 2: (0, 0) (2, 0) (0, 1) (2, 1);
            }
        }
    }
}

/// What all tiles of a block share. These are local copies, which the compiler knows that no store can change.
struct Column<'a> {
    /// The address of the first image row's pixel under the first tap, which may lie in the padding.
    top_left: *const f32,
    /// That pixel's column, as in [`InputRow`].
    left: usize,
    width: usize,
    channels: usize,
    window: Window,
    weights: *const f32,
    epilogue: EpilogueArgs<'a>,
    out: *mut f32,
    /// The column of the first output pixel.
    x: usize,
    /// The number of output pixels in a tile.
    count: usize,
}

/// One vector of channels in the part of an image row that a tile reads.
#[derive(Clone, Copy)]
struct InputRow<V: Vector> {
    /// The address of the pixel under the tile's first tap, which may lie in the padding.
    start: *const f32,
    /// That pixel's column. Left of the image it has wrapped around, so that one comparison tests both borders.
    left: usize,
    width: usize,
    channels: usize,
    lanes: Lanes<V>,
}

impl<V: Vector> InputRow<V> {
    /// Loads the pixel that lies `offset` columns right of the first. If `CHECKED`, the padding reads as zero.
    ///
    /// # Safety
    /// The row must exist. Unless it is `CHECKED`, so must the pixel.
    #[inline(always)]
    unsafe fn pixel<const CHECKED: bool>(self, offset: usize) -> V {
        if CHECKED && self.left.wrapping_add(offset) >= self.width {
            return V::splat(0.0);
        }
        // SAFETY: the pixel was tested, or the caller vouches for it.
        unsafe { self.lanes.load(self.start.wrapping_add(offset * self.channels)) }
    }
}

/// The instance that computes a block with tiles of `COUNT` pixels.
///
/// The filter is `TAPS` wide and has the horizontal stride `STRIDE`. Zero taps means any filter. Unless the instance
/// is `CHECKED`, just the first `BEFORE` and the last `AFTER` of the columns that it reads are padding, and its
/// vectors are whole unless [masks are free](Vector::MASKS_ARE_FREE).
struct Tiles<
    'a,
    const COUNT: usize,
    const TAPS: usize,
    const STRIDE: usize,
    const CHECKED: bool,
    const BEFORE: usize,
    const AFTER: usize,
>(&'a Block<'a>);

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
        let Self(block) = *self;
        let Block { arguments, rows, x, count, .. } = *block;
        let Depthwise { image, window: &window, weights, epilogue: &epilogue, out, .. } = *arguments;
        let left = (x * window.stride[1]).wrapping_sub(window.padding[1]);
        let column = Column {
            top_left: image.data.as_ptr().wrapping_add(left.wrapping_mul(image.channels)),
            left,
            width: image.width,
            channels: image.channels,
            window,
            weights: weights.as_ptr(),
            epilogue,
            out,
            x,
            count,
        };
        let end = block.channels.end;

        // A cache line of channels is used up before the next output row, which may evict it.
        for first_channel in block.channels.clone().step_by(CACHE_LINE) {
            let mut first_unread_row = 0;
            for row in rows {
                let end_row = row.first_image_row.wrapping_add(row.filter_rows);
                let new_rows = row.first_image_row.max(first_unread_row)..end_row;
                Self::prefetch_rows(&column, new_rows, first_channel + CACHE_LINE);
                first_unread_row = end_row;

                let mut channel = first_channel;
                while channel < end.min(first_channel + CACHE_LINE) {
                    let channels_left = column.channels - channel;
                    // SAFETY: the lanes are inside a pixel. `CHECKED` tiles test the columns, for which the caller
                    // otherwise vouches.
                    unsafe {
                        // Whole vectors get code of their own, because masked loads do not train Zen's prefetcher.
                        if CHECKED || (V::MASKS_ARE_FREE && channels_left < V::LANES) {
                            Self::compute_tile::<V>(
                                &column,
                                row,
                                channel,
                                Lanes::First(V::mask(channels_left)),
                            );
                        } else {
                            Self::compute_tile::<V>(&column, row, channel, Lanes::All);
                        }
                    }
                    channel += V::LANES;
                }
            }
        }
    }
}

impl<
    const COUNT: usize,
    const TAPS: usize,
    const STRIDE: usize,
    const CHECKED: bool,
    const BEFORE: usize,
    const AFTER: usize,
> Tiles<'_, COUNT, TAPS, STRIDE, CHECKED, BEFORE, AFTER>
{
    /// Asks for one cache line of channels in each pixel that the tiles read of some image rows.
    #[inline(always)]
    fn prefetch_rows(column: &Column, rows: Range<usize>, channel: usize) {
        if TAPS == 0 {
            return;
        }
        for y in rows {
            let start = column.top_left.wrapping_add(y * column.width * column.channels + channel);
            for offset in 0..(COUNT - 1) * STRIDE + TAPS {
                prefetch_near(start.wrapping_add(offset * column.channels));
            }
        }
    }

    /// Computes and stores the vector of channels that starts at `channel`, for the column's pixels in one row.
    ///
    /// # Safety
    /// The lanes must be inside a pixel, and the column must meet the borders as the instance says.
    #[inline(always)]
    unsafe fn compute_tile<V: Vector>(column: &Column, row: &OutputRow, channel: usize, lanes: Lanes<V>) {
        let Column { left, width, channels, window, ref epilogue, .. } = *column;
        let taps = if TAPS == 0 { window.size[1] } else { TAPS };
        let count = if CHECKED { column.count } else { COUNT };
        let row_len = width * channels;
        let first_pixel = row.first_pixel + column.x;
        // SAFETY: only filter rows that meet the image are used, and the caller vouches for the rest.
        unsafe {
            let bias = match epilogue.bias {
                Some(bias) => lanes.load(bias.as_ptr().add(channel)),
                None => V::splat(0.0),
            };
            let mut sums = [[bias]; COUNT];

            let row_offset = row.first_image_row.wrapping_mul(row_len);
            let start = column.top_left.wrapping_add(row_offset).wrapping_add(channel);
            let mut input = InputRow { start, left, width, channels, lanes };
            let panel = column.weights.add(channel * window.size[0] * taps);
            let mut filter_row = panel.add(row.first_filter_row * taps * V::LANES);
            for _ in 0..row.filter_rows {
                if TAPS == 0 {
                    Self::add_any_filter_row(&mut sums, input, filter_row, window);
                } else {
                    Self::add_filter_row(&mut sums, input, filter_row);
                }
                input.start = input.start.wrapping_add(window.dilation[0].wrapping_mul(row_len));
                filter_row = filter_row.add(taps * V::LANES);
            }

            if let Some(residual) = epilogue.residual {
                for i in 0..COUNT {
                    if i < count {
                        let at = (first_pixel + i) * residual.stride + channel;
                        sums[i][0] = sums[i][0] + lanes.load(residual.data.as_ptr().add(at));
                    }
                }
            }
            let out = column.out.add(first_pixel * channels + channel);
            epilogue.store(
                &sums,
                #[inline(always)]
                |i, _, value| {
                    if i < count {
                        lanes.store(out.add(i * channels), value);
                    }
                },
            );
        }
    }

    /// Adds one row of the instance's own filter. Each pixel is loaded once, and feeds every sum that it belongs to.
    ///
    /// # Safety
    /// `filter_row` must have a vector for each tap, and `input` must meet the borders as the instance says.
    #[inline(always)]
    unsafe fn add_filter_row<V: Vector>(
        sums: &mut [[V; 1]; COUNT],
        input: InputRow<V>,
        filter_row: *const f32,
    ) {
        let mut weights = [V::splat(0.0); TAPS];
        // The columns are spelt out because the compiler would not unroll so long a loop.
        macro_rules! add_columns {
            ($($offset:literal)*) => {$(
                if (BEFORE..(COUNT - 1) * STRIDE + TAPS - AFTER).contains(&$offset) {
                    let pixel = input.pixel::<CHECKED>($offset);
                    for i in 0..COUNT {
                        let tap = usize::wrapping_sub($offset, i * STRIDE);
                        if tap < TAPS {
                            sums[i][0] = pixel.mul_add(weights[tap], sums[i][0]);
                        }
                    }
                }
            )*};
        }
        // SAFETY: the caller vouches for the weights, and for the columns between `BEFORE` and `AFTER`.
        unsafe {
            for tap in 0..TAPS {
                weights[tap] = V::load(filter_row.add(tap * V::LANES));
            }
            // The widest instance has eight windows of five taps at stride two.
            add_columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
        }
    }

    /// Adds one row of a filter of any width, stride and dilation.
    ///
    /// # Safety
    /// `filter_row` must have a vector for each tap, and the image row of `input` must exist.
    #[inline(always)]
    unsafe fn add_any_filter_row<V: Vector>(
        sums: &mut [[V; 1]; COUNT],
        input: InputRow<V>,
        filter_row: *const f32,
        window: Window,
    ) {
        let Window { size: [_, taps], stride: [_, stride], dilation: [_, dilation], .. } = window;
        for tap in 0..taps {
            // SAFETY: the caller vouches for the weights and the row, and each column is tested.
            unsafe {
                let weight = V::load(filter_row.add(tap * V::LANES));
                for i in 0..COUNT {
                    let pixel = input.pixel::<true>(i * stride + tap * dilation);
                    sums[i][0] = pixel.mul_add(weight, sums[i][0]);
                }
            }
        }
    }
}
