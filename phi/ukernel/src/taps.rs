//! Summing the taps of a 3x3 convolution over an enlarged image, which were computed before it was enlarged.

use crate::simd::{Routine, Vector, for_each_vector};
use crate::{Image, Isa};

/// Adds line `line` of the convolution to `out`. Each pixel of `taps` has the channels of all nine taps, and stands
/// for a square of `scale` pixels a side.
pub fn add_taps(isa: Isa, taps: Image, scale: usize, line: usize, out: &mut [f32]) {
    assert_eq!(taps.data.len(), taps.height * taps.width * taps.channels);
    assert!(scale >= 2 && taps.channels.is_multiple_of(9));
    assert_eq!(out.len() * 9, taps.width * scale * taps.channels);
    // SAFETY: the sizes agree, and lines and columns are tested against the image.
    unsafe { isa.enter(&AddTaps { taps, scale, line, out: out.as_mut_ptr() }) }
}

struct AddTaps<'a> {
    taps: Image<'a>,
    scale: usize,
    line: usize,
    out: *mut f32,
}

impl Routine for AddTaps<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { taps, scale, line, out } = *self;
        let channels = taps.channels / 9;
        // Where each filter row's taps start, unless it falls on the padding.
        let rows = [0, 1, 2].map(|row| {
            let y = (line + row).checked_sub(1).map(|y| y / scale).filter(|&y| y < taps.height)?;
            Some(taps.data.as_ptr().wrapping_add(y * taps.width * taps.channels + row * 3 * channels))
        });
        for_each_vector::<V>(
            channels,
            #[inline(always)]
            |channel, lanes| {
                macro_rules! column {
                    ($x:expr, $column:literal) => {{
                        let mut sum = V::splat(0.0);
                        for row in 0..3 {
                            if let (Some(start), true) = (rows[row], $x < taps.width) {
                                sum = sum
                                    + lanes
                                        .load(start.add($x * taps.channels + $column * channels + channel));
                            }
                        }
                        sum
                    }};
                }
                // SAFETY: only lines and columns that exist are read, and `lanes` are inside a tap.
                unsafe {
                    let (mut left_before, mut right) = (V::splat(0.0), column!(0, 2));
                    for x in 0..taps.width {
                        let (left, middle, right_after) = (column!(x, 0), column!(x, 1), column!(x + 1, 2));
                        // Only the first and the last pixel of a square see its neighbours.
                        for step in 0..scale {
                            let first = if step == 0 { left_before } else { left };
                            let last = if step + 1 == scale { right_after } else { right };
                            let at = out.add((x * scale + step) * channels + channel);
                            lanes.store(at, lanes.load(at) + (first + middle + last));
                        }
                        (left_before, right) = (left, right_after);
                    }
                }
            },
        );
    }
}
