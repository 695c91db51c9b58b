//! A convolution three taps wide that reads colour planes and writes a channels-last image.
//!
//! A tile is one vector of output channels for a run of pixels. Each element of a plane is broadcast once, and feeds
//! every sum that it belongs to. So the image needs neither a transpose nor a padded copy.

use std::ops::Range;

use crate::simd::{CACHE_LINE, Lanes, Routine, Vector, prefetch};
use crate::{EpilogueArgs, Packed, Window};

/// The width of the filter.
const TAPS: usize = 3;
/// The output pixels in a tile. Their sums, a row of the filter and one element fill sixteen registers.
const RUN: usize = 12;

/// A dense image, channels first.
#[derive(Clone, Copy)]
pub struct Planes<'a> {
    /// The elements, ordered by channel, row and column.
    pub data: &'a [f32],
    /// The number of rows in a plane.
    pub height: usize,
    /// The number of elements in a row.
    pub width: usize,
}

impl Window {
    /// Whether [`convolve_planes`] takes it.
    pub fn suits_planes(&self) -> bool {
        self.size[1] == TAPS && matches!(self.stride[1], 1 | 2) && self.dilation == [1, 1]
    }
}

/// Computes some image rows of the result, which `out` holds exactly. The epilogue must have no residual.
///
/// The weights are packed [one vector wide](crate::Packing::for_depthwise), with their rows ordered by plane and tap.
pub fn convolve_planes(
    planes: Planes,
    window: &Window,
    weights: Packed,
    epilogue: &EpilogueArgs,
    rows: Range<usize>,
    out: &mut [f32],
) {
    let packing = weights.packing;
    let [depth, channels] = packing.size();
    let plane_count = depth / (window.size[0] * TAPS);
    assert!(window.suits_planes() && epilogue.residual.is_none());
    assert!(!packing.is_integer() && packing.panel_width == packing.isa.lanes());
    assert_eq!(planes.data.len(), plane_count.saturating_mul(planes.height).saturating_mul(planes.width));
    let out_width = out.len() / (rows.len() * channels);
    epilogue.assert_fits(rows.len() * out_width, channels);
    let out = out.as_mut_ptr();
    let routine = Convolve { planes, plane_count, window, weights, epilogue, rows, out, out_width };
    // SAFETY: the sizes agree, and every coordinate is tested against the planes.
    unsafe { packing.isa.enter(&routine) }
}

/// The checked arguments of [`convolve_planes`].
struct Convolve<'a> {
    planes: Planes<'a>,
    plane_count: usize,
    window: &'a Window,
    weights: Packed<'a>,
    epilogue: &'a EpilogueArgs<'a>,
    rows: Range<usize>,
    out: *mut f32,
    out_width: usize,
}

impl Routine for Convolve<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Window { stride: [_, stride], padding: [_, padding], .. } = *self.window;
        let row_len = self.out_width * self.weights.packing.columns;
        let count = RUN.min(self.out_width);
        for (index, y) in self.rows.clone().enumerate() {
            let out = self.out.wrapping_add(index * row_len);
            for x in (0..self.out_width).step_by(count) {
                // The last tile overlaps the one before, so that it is whole.
                let x = x.min(self.out_width - count);
                let end = (x + RUN - 1) * stride + TAPS;
                let is_inside = count == RUN && x * stride >= padding && end <= padding + self.planes.width;
                let tile = Tile { arguments: self, x, y, count, out };
                // SAFETY: the pixels exist, and only a tile whose columns are inside the image goes unchecked.
                unsafe {
                    match (stride, is_inside) {
                        (1, true) => V::enter(&Instance::<1, false>(&tile)),
                        (1, false) => V::enter(&Instance::<1, true>(&tile)),
                        (_, true) => V::enter(&Instance::<2, false>(&tile)),
                        (_, false) => V::enter(&Instance::<2, true>(&tile)),
                    }
                }
            }
            // SAFETY: this is the row that was just stored.
            unsafe { self.epilogue.after_store::<V>(out, 1, row_len, 0) }
        }
    }
}

/// A run of output pixels, with all their channels.
struct Tile<'a> {
    arguments: &'a Convolve<'a>,
    /// The column of the first pixel.
    x: usize,
    y: usize,
    count: usize,
    /// The start of the image row in the result.
    out: *mut f32,
}

/// The code for a horizontal stride. Unless it is `CHECKED`, the tile is whole and reads no padded column.
struct Instance<'a, const STRIDE: usize, const CHECKED: bool>(&'a Tile<'a>);

impl<const STRIDE: usize, const CHECKED: bool> Routine for Instance<'_, STRIDE, CHECKED> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // These are local copies, which the compiler knows that no store can change.
        let Self(&Tile { arguments, x, y, count, out }) = *self;
        let Convolve { planes, plane_count, window, weights, epilogue, .. } = *arguments;
        let Window { size: [filter_height, _], stride: [stride_y, _], padding: [above, before], .. } =
            *window;
        let [depth, channels] = weights.packing.size();
        let top = y * stride_y;
        let first_filter_row = above.saturating_sub(top);
        let end_filter_row = (above + planes.height).saturating_sub(top).min(filter_height);
        // Left of the image a column has wrapped around, so that one comparison tests both borders.
        let left = (x * STRIDE).wrapping_sub(before);

        let mut channel = 0;
        while channel < channels {
            let is_whole = !V::MASKS_ARE_FREE && channels - channel >= V::LANES;
            let lanes = if is_whole { Lanes::All } else { Lanes::<V>::First(V::mask(channels - channel)) };
            // SAFETY: only filter rows that meet the image are used, `lanes` are inside a pixel, and the columns are
            // either tested or vouched for by the caller.
            unsafe {
                let bias = match epilogue.bias {
                    Some(bias) => lanes.load(bias.as_ptr().add(channel)),
                    None => V::splat(0.0),
                };
                let mut sums = [[bias]; RUN];
                let panel = weights.data.as_ptr().add(channel * depth);
                for plane in 0..plane_count {
                    for filter_row in first_filter_row..end_filter_row {
                        let image_row = plane * planes.height + top + filter_row - above;
                        let elements = planes.data.as_ptr().add(image_row * planes.width);
                        // There are more rows than the processor follows, so this asks for those of the next tile down.
                        let below =
                            elements.wrapping_add(stride_y.wrapping_mul(planes.width).wrapping_add(left));
                        for line in 0..(RUN * STRIDE).div_ceil(CACHE_LINE) {
                            prefetch(below.wrapping_add(line * CACHE_LINE));
                        }
                        let taps = panel.add((plane * filter_height + filter_row) * TAPS * V::LANES);
                        Self::add_filter_row(&mut sums, elements, left, planes.width, taps);
                    }
                }
                let out = out.add(x * channels + channel);
                epilogue.store(
                    &sums,
                    #[inline(always)]
                    |pixel, _, value| {
                        if !CHECKED || pixel < count {
                            lanes.store(out.add(pixel * channels), value);
                        }
                    },
                );
            }
            channel += V::LANES;
        }
    }
}

impl<const STRIDE: usize, const CHECKED: bool> Instance<'_, STRIDE, CHECKED> {
    /// Adds one row of the filter times a row of `width` elements, from its column `left` on.
    ///
    /// # Safety
    /// `taps` must have a vector for each tap. Unless the instance is `CHECKED`, the row must have every column.
    #[inline(always)]
    unsafe fn add_filter_row<V: Vector>(
        sums: &mut [[V; 1]; RUN],
        elements: *const f32,
        left: usize,
        width: usize,
        taps: *const f32,
    ) {
        let first = elements.wrapping_add(left);
        let mut weights = [V::splat(0.0); TAPS];
        // The columns are spelt out because the compiler would not unroll so long a loop.
        macro_rules! add_columns {
            ($($offset:literal)*) => {$(
                let is_read = $offset < (RUN - 1) * STRIDE + TAPS;
                if is_read && (!CHECKED || left.wrapping_add($offset) < width) {
                    let element = V::splat(*first.wrapping_add($offset));
                    for i in 0..RUN {
                        let tap = usize::wrapping_sub($offset, i * STRIDE);
                        if tap < TAPS {
                            sums[i][0] = element.mul_add(weights[tap], sums[i][0]);
                        }
                    }
                }
            )*};
        }
        // SAFETY: the caller vouches for the weights, and for the columns that are not tested.
        unsafe {
            for tap in 0..TAPS {
                weights[tap] = V::load(taps.add(tap * V::LANES));
            }
            add_columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24);
        }
    }
}
