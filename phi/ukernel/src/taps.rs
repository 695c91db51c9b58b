//! Summing the taps of a 3x3 convolution over an enlarged image, which were computed before it was enlarged.

use crate::Isa;
use crate::simd::{Routine, Vector, for_each_vector};

/// The small pixels whose taps stay in the first-level cache while the channels pass by.
const RUN: usize = 8;

/// Adds one image row of the convolution to `out`, which has pixels of `channels`.
///
/// `rows` are the rows of the small image under each filter row, unless that falls on the padding. Each of their
/// pixels holds its products with all nine taps, as `[3, 3, channels]`, and stands for `scale` pixels of `out`.
pub fn add_taps(isa: Isa, rows: [Option<&[f32]>; 3], channels: usize, scale: usize, out: &mut [f32]) {
    assert!(scale >= 2);
    assert!(rows.iter().flatten().all(|row| row.len() * scale == out.len() * 9));
    let width = out.len() / (scale * channels);
    // SAFETY: the sizes agree, and columns are tested against the width.
    unsafe { isa.enter(&AddTaps { rows, width, channels, scale, out: out.as_mut_ptr() }) }
}

/// The checked arguments of [`add_taps`].
struct AddTaps<'a> {
    rows: [Option<&'a [f32]>; 3],
    /// The width of the small image.
    width: usize,
    channels: usize,
    scale: usize,
    out: *mut f32,
}

impl Routine for AddTaps<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let mut starts = [std::ptr::null(); 3];
        let mut count = 0;
        for (filter_row, row) in self.rows.iter().enumerate() {
            if let Some(row) = row {
                starts[count] = row.as_ptr().wrapping_add(filter_row * 3 * self.channels);
                count += 1;
            }
        }
        for first in (0..self.width).step_by(RUN) {
            // SAFETY: the caller vouches for these rows.
            unsafe {
                // The common cases get copies of their own, in which the inner loops have constant bounds.
                match (count, self.scale) {
                    (3, 2) => self.add_run::<V>(&starts, first, 2),
                    (3, scale) => self.add_run::<V>(&starts, first, scale),
                    (_, scale) => self.add_run::<V>(&starts[..count], first, scale),
                }
            }
        }
    }
}

impl AddTaps<'_> {
    /// Adds the run of small pixels from `first` on.
    ///
    /// # Safety
    /// For each filter row that meets the image, `starts` must point at its first tap in the row's first pixel.
    #[inline(always)]
    unsafe fn add_run<V: Vector>(&self, starts: &[*const f32], first: usize, scale: usize) {
        let Self { width, channels, out, .. } = *self;
        for_each_vector::<V>(
            channels,
            #[inline(always)]
            // SAFETY: only columns that exist are read, and `lanes` are inside a tap.
            |channel, lanes| unsafe {
                // Sums the products of small pixel `$x` with one column of the filter.
                macro_rules! column_sum {
                    ($x:expr, $filter_column:literal) => {{
                        let mut sum = V::splat(-0.0);
                        for start in starts {
                            sum = sum + lanes.load(start.add(($x * 9 + $filter_column) * channels + channel));
                        }
                        sum
                    }};
                }
                let mut left_of_previous = if first > 0 { column_sum!(first - 1, 0) } else { V::splat(0.0) };
                let mut right = column_sum!(first, 2);
                let mut target = out.add(first * scale * channels + channel);
                macro_rules! add_to_next_pixel {
                    ($sum:expr) => {
                        lanes.store(target, lanes.load(target) + $sum);
                        target = target.wrapping_add(channels);
                    };
                }
                for x in first..width.min(first + RUN) {
                    let left = column_sum!(x, 0);
                    let middle = column_sum!(x, 1);
                    let right_of_next = if x + 1 < width { column_sum!(x + 1, 2) } else { V::splat(0.0) };
                    // Of the pixels that `x` is enlarged to, only the first and the last see its neighbours.
                    add_to_next_pixel!(left_of_previous + middle + right);
                    for _ in 2..scale {
                        add_to_next_pixel!(left + middle + right);
                    }
                    add_to_next_pixel!(left + middle + right_of_next);
                    left_of_previous = left;
                    right = right_of_next;
                }
            },
        );
    }
}
