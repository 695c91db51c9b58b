//! Summing the taps of a 3x3 convolution over an enlarged image, which were computed before it was enlarged.

use crate::Isa;
use crate::simd::{Routine, Vector, for_each_vector};

/// The pixels whose taps stay in the first-level cache while the channels pass by.
const RUN: usize = 8;

/// Adds one line of the convolution to `out`, which has pixels of `channels`.
///
/// `lines` are those of the small image under each filter row, unless it falls on the padding. Their pixels have the
/// channels of all nine taps, and each stands for `scale` pixels of `out`.
pub fn add_taps(isa: Isa, lines: [Option<&[f32]>; 3], channels: usize, scale: usize, out: &mut [f32]) {
    assert!(scale >= 2 && lines.iter().flatten().all(|line| line.len() * scale == out.len() * 9));
    let width = out.len() / (scale * channels);
    // SAFETY: the sizes agree, and columns are tested against the width.
    unsafe { isa.enter(&AddTaps { lines, width, channels, scale, out: out.as_mut_ptr() }) }
}

struct AddTaps<'a> {
    lines: [Option<&'a [f32]>; 3],
    width: usize,
    channels: usize,
    scale: usize,
    out: *mut f32,
}

impl Routine for AddTaps<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let mut rows = [std::ptr::null(); 3];
        let present =
            (0..3).filter_map(|row| Some(self.lines[row]?.as_ptr().wrapping_add(row * 3 * self.channels)));
        let count = rows.iter_mut().zip(present).map(|(slot, start)| *slot = start).count();
        // SAFETY: the caller vouches for these rows.
        unsafe {
            for first in (0..self.width).step_by(RUN) {
                match (count, self.scale) {
                    (3, 2) => self.add::<V>(&rows, first, 2),
                    (3, scale) => self.add::<V>(&rows, first, scale),
                    (_, scale) => self.add::<V>(&rows[..count], first, scale),
                }
            }
        }
    }
}

impl AddTaps<'_> {
    /// Takes a run of pixels. `rows` point at the first tap of each filter row that meets the image.
    #[inline(always)]
    unsafe fn add<V: Vector>(&self, rows: &[*const f32], first: usize, scale: usize) {
        let Self { width, channels, out, .. } = *self;
        for_each_vector::<V>(
            channels,
            #[inline(always)]
            // SAFETY: only columns that exist are read, and `lanes` are inside a tap.
            |channel, lanes| unsafe {
                macro_rules! column {
                    ($x:expr, $column:literal) => {{
                        let mut sum = V::splat(-0.0);
                        for row in rows {
                            sum = sum + lanes.load(row.add(($x * 9 + $column) * channels + channel));
                        }
                        sum
                    }};
                }
                let mut left_before = if first > 0 { column!(first - 1, 0) } else { V::splat(0.0) };
                let (mut right, mut at) = (column!(first, 2), out.add(first * scale * channels + channel));
                macro_rules! add {
                    ($sum:expr) => {
                        lanes.store(at, lanes.load(at) + $sum);
                        at = at.wrapping_add(channels);
                    };
                }
                for x in first..width.min(first + RUN) {
                    let (left, middle) = (column!(x, 0), column!(x, 1));
                    let right_after = if x + 1 < width { column!(x + 1, 2) } else { V::splat(0.0) };
                    // Only the first and the last pixel of a square see its neighbours.
                    add!((left_before + middle + right));
                    for _ in 2..scale {
                        add!((left + middle + right));
                    }
                    add!((left + middle + right_after));
                    (left_before, right) = (left, right_after);
                }
            },
        );
    }
}
