//! The transforms of Winograd's F(4x4, 3x3), which gives 16 pixels of a 3x3 convolution for 36
//! multiplications instead of 144.
//!
//! A tile of 6x6 pixels and a filter are each turned into values at 36 points. There the convolution is one
//! product per point, and the 36 sums are turned back into 4x4 pixels. Along each axis the points are 0, ±A,
//! ±B and infinity. These A and B round several times less than the textbook's 1 and 2.

use std::ops::Range;

use crate::simd::{Lanes, Routine, Vector, for_each_vector};
use crate::{EpilogueArgs, Image, Isa, Matrix, MatrixMut};

/// The result's pixels along the side of a tile.
pub const SIDE: usize = 4;
/// The points of a tile.
pub const POINTS: usize = 36;

const A: f32 = 0.625;
const B: f32 = 1.5;

/// For each point along an axis, the weights of a filter's three taps.
pub const FILTER_TRANSFORM: [[f32; 3]; 6] = {
    const fn at(point: f32, scale: f32) -> [f32; 3] {
        [1.0 / scale, point / scale, point * point / scale]
    }
    let (near, far) = (2.0 * A * A * (A * A - B * B), 2.0 * B * B * (B * B - A * A));
    [at(0.0, A * A * B * B), at(A, near), at(-A, near), at(B, far), at(-B, far), [0.0, 0.0, 1.0]]
};

/// A run of tiles in a grid, in row-major order.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Tiles {
    pub per_line: usize,
    pub run: Range<usize>,
}

impl Tiles {
    /// The row and column of each tile's first pixel in the result.
    fn corners(&self) -> impl Iterator<Item = [usize; 2]> {
        self.run.clone().map(|tile| [tile / self.per_line * SIDE, tile % self.per_line * SIDE])
    }
}

/// Fills a row of `points` for each tile: all channels at the first point, then at the second, and so on.
/// The image has `padding` zeros above and to its left, and any number below and to its right. Negative padding
/// crops it.
pub fn transform_image(isa: Isa, image: Image, padding: [isize; 2], tiles: &Tiles, points: MatrixMut) {
    assert_eq!(image.data.len(), image.height * image.width * image.channels);
    assert_eq!(points.size(), [tiles.run.len(), POINTS * image.channels]);
    // SAFETY: the sizes agree, and every pixel is tested against the image.
    unsafe { isa.enter(&ToPoints { image, padding, tiles, points }) }
}

/// Turns a row of `sums` for each tile into pixels of `out`, which has whole lines of `width` pixels.
pub fn transform_sums(
    isa: Isa,
    sums: Matrix,
    tiles: &Tiles,
    width: usize,
    tail: &EpilogueArgs,
    out: MatrixMut,
) {
    assert_eq!([sums.rows, sums.columns], [tiles.run.len(), POINTS * out.columns]);
    assert!(out.rows.is_multiple_of(width));
    tail.assert_fits(out.size());
    // SAFETY: the sizes agree, and every pixel is tested against the result.
    unsafe { isa.enter(&ToPixels { sums, tiles, width, tail, out }) }
}

#[inline(always)]
fn times<V: Vector>(value: V, factor: f32, addend: V) -> V {
    value.mul_add(V::splat(factor), addend)
}

#[inline(always)]
fn to_points<V: Vector>(d: [V; 6]) -> [V; 6] {
    let (even_a, odd_a) = (times(d[2], -B * B, d[4]), times(d[1], -B * B, d[3]));
    let (even_b, odd_b) = (times(d[2], -A * A, d[4]), times(d[1], -A * A, d[3]));
    [
        times(d[0], A * A * B * B, times(d[2], -A * A - B * B, d[4])),
        times(odd_a, A, even_a),
        times(odd_a, -A, even_a),
        times(odd_b, B, even_b),
        times(odd_b, -B, even_b),
        times(d[1], A * A * B * B, times(d[3], -A * A - B * B, d[5])),
    ]
}

#[inline(always)]
fn to_pixels<V: Vector>(m: [V; 6]) -> [V; SIDE] {
    let (even_a, odd_a, even_b, odd_b) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        m[0] + even_a + even_b,
        times(odd_a, A, odd_b * V::splat(B)),
        times(even_a, A * A, even_b * V::splat(B * B)),
        times(odd_a, A * A * A, times(odd_b, B * B * B, m[5])),
    ]
}

/// An array of six, spelt out so that it stays in registers.
macro_rules! six {
    (|$index:ident| $item:expr) => { six!($index, $item; 0 1 2 3 4 5) };
    ($index:ident, $item:expr; $($value:literal)*) => { [$({ let $index: usize = $value; $item }),*] };
}

struct ToPoints<'a> {
    image: Image<'a>,
    padding: [isize; 2],
    tiles: &'a Tiles,
    points: MatrixMut<'a>,
}

impl Routine for ToPoints<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Image { height, width, channels, .. } = self.image;
        for (tile, corner) in self.tiles.corners().enumerate() {
            // Above or left of the image these wrap around, so that one comparison tests both borders.
            let [top, left] = [0, 1].map(|axis| corner[axis].wrapping_add_signed(-self.padding[axis]));
            let is_inside = top < height && top + 6 <= height && left < width && left + 6 <= width;
            let points = self.points.start.wrapping_add(tile * self.points.stride);
            for_each_vector::<V>(
                channels,
                #[inline(always)]
                // SAFETY: an unchecked tile is inside the image.
                |channel, lanes| unsafe {
                    match is_inside {
                        true => self.tile::<V, false>([top, left], channel, lanes, points),
                        false => self.tile::<V, true>([top, left], channel, lanes, points),
                    }
                },
            );
        }
    }
}

impl ToPoints<'_> {
    #[inline(always)]
    unsafe fn tile<V: Vector, const CHECKED: bool>(
        &self,
        [top, left]: [usize; 2],
        channel: usize,
        lanes: Lanes<V>,
        points: *mut f32,
    ) {
        let Image { data, height, width, channels } = self.image;
        let mut rows = [[V::splat(0.0); 6]; 6];
        // SAFETY: `CHECKED` tiles test what the caller could not promise, and `lanes` are inside a pixel.
        unsafe {
            for row in 0..6 {
                let y = top.wrapping_add(row);
                if !CHECKED || y < height {
                    let line = data.as_ptr().add(y * width * channels + channel);
                    rows[row] = to_points(six!(|column| match left.wrapping_add(column) {
                        x if CHECKED && x >= width => V::splat(0.0),
                        x => lanes.load(line.add(x * channels)),
                    }));
                }
            }
            for column in 0..6 {
                let values = to_points(six!(|row| rows[row][column]));
                for row in 0..6 {
                    lanes.store(points.add((row * 6 + column) * channels + channel), values[row]);
                }
            }
        }
    }
}

struct ToPixels<'a> {
    sums: Matrix<'a>,
    tiles: &'a Tiles,
    width: usize,
    tail: &'a EpilogueArgs<'a>,
    out: MatrixMut<'a>,
}

impl Routine for ToPixels<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { sums, width, tail, ref out, .. } = *self;
        let (height, channels) = (out.rows / width, out.columns);
        for (tile, [top, left]) in self.tiles.corners().enumerate() {
            let [lines, pixels] =
                [height.saturating_sub(top), width.saturating_sub(left)].map(|rest| rest.min(SIDE));
            let first = |line: usize| (top + line) * width + left;
            // SAFETY: only the `lines` and `pixels` that exist are touched, and `lanes` are inside a pixel.
            unsafe {
                for_each_vector::<V>(
                    channels,
                    #[inline(always)]
                    |channel, lanes| {
                        let sums = sums.data.as_ptr().add(tile * sums.stride + channel);
                        let mut columns = [[V::splat(0.0); SIDE]; 6];
                        for column in 0..6 {
                            columns[column] =
                                to_pixels(six!(|row| lanes.load(sums.add((row * 6 + column) * channels))));
                        }
                        let bias = match tail.bias {
                            Some(bias) => lanes.load(bias.as_ptr().add(channel)),
                            None => V::splat(0.0),
                        };
                        for line in 0..lines {
                            let mut values = [to_pixels(six!(|column| columns[column][line]))];
                            for i in 0..SIDE {
                                values[0][i] = values[0][i] + bias;
                                if let (Some(residual), true) = (tail.residual, i < pixels) {
                                    let at = (first(line) + i) * residual.stride + channel;
                                    values[0][i] = values[0][i] + lanes.load(residual.data.as_ptr().add(at));
                                }
                            }
                            tail.store(
                                &values,
                                #[inline(always)]
                                |_, i, value| {
                                    if i < pixels {
                                        lanes.store(
                                            out.start.add((first(line) + i) * out.stride + channel),
                                            value,
                                        );
                                    }
                                },
                            );
                        }
                    },
                );
                for line in (0..lines).filter(|_| pixels > 0) {
                    tail.after_store::<V>(
                        out.start.add(first(line) * out.stride),
                        [pixels, channels],
                        out.stride,
                    );
                }
            }
        }
    }
}
