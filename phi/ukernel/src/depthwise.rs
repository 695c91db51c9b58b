//! Depthwise convolution over channels-last images.
//!
//! A tile is one vector of channels for a run of output pixels. Nothing is padded: filter rows that fall
//! outside the image are skipped, and tiles at the left and right borders test each column.

use std::ops::Range;

use crate::simd::{Lanes, Routine, Vector};
use crate::{Packed, Tail};

/// Output pixels per tile: enough sums in flight to hide the latency of a multiply-add.
const RUN: usize = 8;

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
    tail: &Tail,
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
    // SAFETY: the sizes agree, and the tiles test every coordinate against the image.
    unsafe {
        match (window.size[1], window.stride[1], window.dilation[1]) {
            (3, 1, 1) => packing.isa.enter(&Filter::<3, 1>(job)),
            (3, 2, 1) => packing.isa.enter(&Filter::<3, 2>(job)),
            (5, 1, 1) => packing.isa.enter(&Filter::<5, 1>(job)),
            (5, 2, 1) => packing.isa.enter(&Filter::<5, 2>(job)),
            _ => packing.isa.enter(&Filter::<0, 0>(job)),
        }
    }
}

struct Depthwise<'a> {
    image: Image<'a>,
    window: &'a Window,
    weights: &'a [f32],
    tail: &'a Tail<'a>,
    lines: Range<usize>,
    out: *mut f32,
    out_width: usize,
}

/// The instance for filters `TAPS` wide at horizontal stride `STRIDE`. Zero taps means any filter.
struct Filter<'a, const TAPS: usize, const STRIDE: usize>(Depthwise<'a>);

/// A run of output pixels.
struct Site {
    /// The filter rows that meet the image, and the image line under the first of them.
    filter_rows: Range<usize>,
    first_line: usize,
    /// The image column under the first tap. Left of the image it has wrapped around, so that one
    /// comparison tests both borders.
    left: usize,
    /// The first pixel's index in the output, and how many pixels exist.
    pixel: usize,
    count: usize,
}

impl<const TAPS: usize, const STRIDE: usize> Routine for Filter<'_, TAPS, STRIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Depthwise { image, window, tail, out, out_width, ref lines, .. } = self.0;
        let channels = image.channels;
        let span = (RUN - 1) * window.stride[1] + (window.size[1] - 1) * window.dilation[1] + 1;
        for (index, line) in lines.clone().enumerate() {
            let top = line * window.stride[0];
            let rows_above =
                |limit: usize| limit.saturating_sub(top).div_ceil(window.dilation[0]).min(window.size[0]);
            let filter_rows = rows_above(window.padding[0])..rows_above(window.padding[0] + image.height);
            let first_line = (top + filter_rows.start * window.dilation[0]).wrapping_sub(window.padding[0]);
            for x in (0..out_width).step_by(RUN) {
                let site = Site {
                    filter_rows: filter_rows.clone(),
                    first_line,
                    left: (x * window.stride[1]).wrapping_sub(window.padding[1]),
                    pixel: index * out_width + x,
                    count: RUN.min(out_width - x),
                };
                let inside = site.count == RUN && site.left < image.width && span <= image.width - site.left;
                // SAFETY: unchecked tiles have every tap, pixel and lane inside the image.
                unsafe {
                    let mut channel = 0;
                    while inside && channel + V::LANES <= channels {
                        self.tile::<V, false>(&site, channel, Lanes::All);
                        channel += V::LANES;
                    }
                    while channel < channels {
                        self.tile::<V, true>(&site, channel, Lanes::First(V::mask(channels - channel)));
                        channel += V::LANES;
                    }
                }
            }
            let line_len = out_width * channels;
            // SAFETY: this is the line just stored.
            unsafe { tail.after_store::<V>(out.add(index * line_len), [1, line_len], 0) }
        }
    }
}

impl<const TAPS: usize, const STRIDE: usize> Filter<'_, TAPS, STRIDE> {
    #[inline(always)]
    unsafe fn tile<V: Vector, const CHECKED: bool>(&self, site: &Site, channel: usize, lanes: Lanes<V>) {
        let Depthwise { image, window, weights, tail, out, .. } = self.0;
        let channels = image.channels;
        let taps = if TAPS == 0 { window.size[1] } else { TAPS };
        let panel = weights.as_ptr().wrapping_add(channel * window.size[0] * taps);

        // SAFETY: `CHECKED` tiles test what the caller could not promise.
        unsafe {
            let bias = match tail.bias {
                Some(bias) => lanes.load(bias.as_ptr().add(channel)),
                None => V::splat(0.0),
            };
            let mut sums = [[bias]; RUN];
            for (step, filter_row) in site.filter_rows.clone().enumerate() {
                let line = site.first_line + step * window.dilation[0];
                let line = image.data.as_ptr().add(line * image.width * channels + channel);
                let filter_row = panel.add(filter_row * taps * V::LANES);
                macro_rules! pixel {
                    ($offset:expr) => {{
                        let x = site.left.wrapping_add($offset);
                        if !CHECKED || x < image.width {
                            lanes.load(line.add(x * channels))
                        } else {
                            V::splat(0.0)
                        }
                    }};
                }
                if TAPS == 0 {
                    for tap in 0..taps {
                        let weight = V::load(filter_row.add(tap * V::LANES));
                        for i in 0..RUN {
                            let pixel = pixel!(i * window.stride[1] + tap * window.dilation[1]);
                            sums[i][0] = pixel.mul_add(weight, sums[i][0]);
                        }
                    }
                } else {
                    let mut weight = [V::splat(0.0); TAPS];
                    for tap in 0..TAPS {
                        weight[tap] = V::load(filter_row.add(tap * V::LANES));
                    }
                    // Each pixel is loaded once and feeds every output that it belongs to. The
                    // columns are spelt out because the compiler would not unroll so long a loop.
                    macro_rules! columns {
                        ($($offset:literal)*) => {$(
                            if $offset < (RUN - 1) * STRIDE + TAPS {
                                let pixel = pixel!($offset);
                                for i in 0..RUN {
                                    let tap = usize::wrapping_sub($offset, i * STRIDE);
                                    if tap < TAPS {
                                        sums[i][0] = pixel.mul_add(weight[tap], sums[i][0]);
                                    }
                                }
                            }
                        )*};
                    }
                    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                }
            }

            if let Some(residual) = tail.residual {
                for i in 0..RUN {
                    if !CHECKED || i < site.count {
                        let at = (site.pixel + i) * residual.stride + channel;
                        sums[i][0] = sums[i][0] + lanes.load(residual.data.as_ptr().add(at));
                    }
                }
            }
            tail.before_store(&mut sums);
            for i in 0..RUN {
                if !CHECKED || i < site.count {
                    lanes.store(out.add((site.pixel + i) * channels + channel), sums[i][0]);
                }
            }
        }
    }
}
