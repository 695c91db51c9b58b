//! The transforms of Winograd's F(4x4, 3x3), which gives 16 pixels of a 3x3 convolution for 36
//! multiplications instead of 144.
//!
//! A tile of 6x6 pixels and a filter are each turned into values at 36 points. There the convolution is one
//! product per point, and the 36 sums are turned back into 4x4 pixels. Along each axis the points are 0, ±A,
//! ±B and infinity. These A and B round several times less than the textbook's 1 and 2.
//!
//! Each transform is a one-dimensional one, applied along both axes in turn.

use std::ops::Range;

use crate::simd::{Lanes, Routine, Vector, for_each_vector};
use crate::{EpilogueArgs, Image, Isa, Matrix, MatrixMut};

/// The result's pixels along the side of a tile.
pub const SIDE: usize = 4;
/// The input's pixels along the side of a tile, which is also the number of points along an axis.
const INPUT_SIDE: usize = 6;
/// The points of a tile. They are numbered row by row.
pub const POINTS: usize = INPUT_SIDE * INPUT_SIDE;

const A: f32 = 0.625;
const B: f32 = 1.5;

/// For each point along an axis, the weights of a filter's three taps.
pub const FILTER_TRANSFORM: [[f32; 3]; INPUT_SIDE] = {
    /// The filter is a polynomial. These weights give its value at `point`, divided by `scale`.
    const fn at(point: f32, scale: f32) -> [f32; 3] {
        [1.0 / scale, point / scale, point * point / scale]
    }
    // A point's scale is the product of its differences from the other finite points.
    let scale_zero = A * A * B * B;
    let scale_a = 2.0 * A * A * (A * A - B * B);
    let scale_b = 2.0 * B * B * (B * B - A * A);
    [at(0.0, scale_zero), at(A, scale_a), at(-A, scale_a), at(B, scale_b), at(-B, scale_b), [0.0, 0.0, 1.0]]
};

/// A run of consecutive tiles in a grid.
#[derive(Clone)]
pub struct Tiles {
    /// The number of tiles in a row of the grid.
    pub per_row: usize,
    /// The indices of the tiles, which are numbered row by row.
    pub run: Range<usize>,
}

/// The place of a tile's first pixel.
#[derive(Clone, Copy)]
struct Corner {
    top: usize,
    left: usize,
}

impl Tiles {
    /// The corner of each tile in the result.
    fn corners(&self) -> impl Iterator<Item = Corner> {
        self.run
            .clone()
            .map(|tile| Corner { top: tile / self.per_row * SIDE, left: tile % self.per_row * SIDE })
    }
}

/// The zeros before an image. Negative padding crops it. After the image come as many zeros as are needed.
#[derive(Clone, Copy)]
pub struct Padding {
    /// The rows of zeros above the image.
    pub top: isize,
    /// The columns of zeros to its left.
    pub left: isize,
}

/// Fills a matrix row of `points` for each tile: all channels at the first point, then at the second, and so on.
pub fn transform_image(isa: Isa, image: Image, padding: Padding, tiles: &Tiles, points: MatrixMut) {
    image.assert_complete();
    assert_eq!(points.size(), [tiles.run.len(), POINTS * image.channels]);
    // SAFETY: the sizes agree, and every pixel is tested against the image.
    unsafe { isa.enter(&ToPoints { image, padding, tiles, points }) }
}

/// Turns a matrix row of `sums` for each tile into pixels, and applies the epilogue to them.
///
/// `out` has a matrix row for each pixel, and holds whole image rows of `width` pixels.
pub fn transform_sums(
    isa: Isa,
    sums: Matrix,
    tiles: &Tiles,
    width: usize,
    epilogue: &EpilogueArgs,
    out: MatrixMut,
) {
    assert_eq!([sums.rows, sums.columns], [tiles.run.len(), POINTS * out.columns]);
    assert!(out.rows.is_multiple_of(width));
    epilogue.assert_fits(out.rows, out.columns);
    // SAFETY: the sizes agree, and every pixel is tested against the result.
    unsafe { isa.enter(&ToPixels { sums, tiles, width, epilogue, out }) }
}

/// Computes `value * factor + addend`.
#[inline(always)]
fn scale_add<V: Vector>(value: V, factor: f32, addend: V) -> V {
    value.mul_add(V::splat(factor), addend)
}

/// Transforms six pixels along one axis. Opposite points share the terms of the even and of the odd pixels.
#[inline(always)]
fn to_points<V: Vector>(pixels: [V; INPUT_SIDE]) -> [V; INPUT_SIDE] {
    let even_a = scale_add(pixels[2], -B * B, pixels[4]);
    let odd_a = scale_add(pixels[1], -B * B, pixels[3]);
    let even_b = scale_add(pixels[2], -A * A, pixels[4]);
    let odd_b = scale_add(pixels[1], -A * A, pixels[3]);
    [
        scale_add(pixels[0], A * A * B * B, scale_add(pixels[2], -A * A - B * B, pixels[4])),
        scale_add(odd_a, A, even_a),
        scale_add(odd_a, -A, even_a),
        scale_add(odd_b, B, even_b),
        scale_add(odd_b, -B, even_b),
        scale_add(pixels[1], A * A * B * B, scale_add(pixels[3], -A * A - B * B, pixels[5])),
    ]
}

/// Transforms six sums along one axis back. Pixel `i` weighs each sum by its point to the power of `i`.
#[inline(always)]
fn to_pixels<V: Vector>(sums: [V; INPUT_SIDE]) -> [V; SIDE] {
    let even_a = sums[1] + sums[2];
    let odd_a = sums[1] - sums[2];
    let even_b = sums[3] + sums[4];
    let odd_b = sums[3] - sums[4];
    [
        sums[0] + even_a + even_b,
        scale_add(odd_a, A, odd_b * V::splat(B)),
        scale_add(even_a, A * A, even_b * V::splat(B * B)),
        scale_add(odd_a, A * A * A, scale_add(odd_b, B * B * B, sums[5])),
    ]
}

/// Builds an array of six from their indices. They are spelt out so that the array stays in registers.
macro_rules! six {
    (|$index:ident| $item:expr) => { six!($index, $item; 0 1 2 3 4 5) };
    ($index:ident, $item:expr; $($value:literal)*) => { [$({ let $index: usize = $value; $item }),*] };
}

/// The checked arguments of [`transform_image`].
struct ToPoints<'a> {
    image: Image<'a>,
    padding: Padding,
    tiles: &'a Tiles,
    points: MatrixMut<'a>,
}

impl Routine for ToPoints<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Image { height, width, channels, .. } = self.image;
        for (tile, in_result) in self.tiles.corners().enumerate() {
            // Above or left of the image these wrap around, so that one comparison tests both borders.
            let top = in_result.top.wrapping_add_signed(-self.padding.top);
            let left = in_result.left.wrapping_add_signed(-self.padding.left);
            let is_inside =
                top < height && top + INPUT_SIDE <= height && left < width && left + INPUT_SIDE <= width;
            let points = self.points.start.wrapping_add(tile * self.points.stride);
            for_each_vector::<V>(
                channels,
                #[inline(always)]
                // SAFETY: an unchecked tile is inside the image, and `lanes` are inside a pixel.
                |channel, lanes| unsafe {
                    if is_inside {
                        self.tile::<V, false>(Corner { top, left }, channel, lanes, points);
                    } else {
                        self.tile::<V, true>(Corner { top, left }, channel, lanes, points);
                    }
                },
            );
        }
    }
}

impl ToPoints<'_> {
    /// Transforms one vector of channels of the tile at `corner` of the image.
    ///
    /// # Safety
    /// Unless it is `CHECKED`, the tile must be inside the image. `lanes` from `channel` on must be inside a pixel,
    /// and `points` must be the tile's matrix row.
    #[inline(always)]
    unsafe fn tile<V: Vector, const CHECKED: bool>(
        &self,
        corner: Corner,
        channel: usize,
        lanes: Lanes<V>,
        points: *mut f32,
    ) {
        let Image { data, height, width, channels } = self.image;
        let mut rows = [[V::splat(0.0); INPUT_SIDE]; INPUT_SIDE];
        // SAFETY: `CHECKED` tiles test what the caller could not promise.
        unsafe {
            for row in 0..INPUT_SIDE {
                let y = corner.top.wrapping_add(row);
                if !CHECKED || y < height {
                    let image_row = data.as_ptr().add(y * width * channels + channel);
                    rows[row] = to_points(six!(|column| {
                        let x = corner.left.wrapping_add(column);
                        if CHECKED && x >= width {
                            V::splat(0.0)
                        } else {
                            lanes.load(image_row.add(x * channels))
                        }
                    }));
                }
            }
            for column in 0..INPUT_SIDE {
                let values = to_points(six!(|row| rows[row][column]));
                for row in 0..INPUT_SIDE {
                    let point = row * INPUT_SIDE + column;
                    lanes.store(points.add(point * channels + channel), values[row]);
                }
            }
        }
    }
}

/// The checked arguments of [`transform_sums`].
struct ToPixels<'a> {
    sums: Matrix<'a>,
    tiles: &'a Tiles,
    width: usize,
    epilogue: &'a EpilogueArgs<'a>,
    out: MatrixMut<'a>,
}

/// The part of a tile that lies inside the result.
#[derive(Clone, Copy)]
struct VisibleTile {
    corner: Corner,
    height: usize,
    width: usize,
    /// The width of the result.
    image_width: usize,
}

impl VisibleTile {
    /// The matrix row of the first pixel in one of the tile's rows.
    #[inline(always)]
    fn first_pixel(self, row: usize) -> usize {
        (self.corner.top + row) * self.image_width + self.corner.left
    }
}

impl Routine for ToPixels<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { sums, width, epilogue, ref out, .. } = *self;
        let height = out.rows / width;
        let channels = out.columns;
        for (index, corner) in self.tiles.corners().enumerate() {
            let tile = VisibleTile {
                corner,
                height: height.saturating_sub(corner.top).min(SIDE),
                width: width.saturating_sub(corner.left).min(SIDE),
                image_width: width,
            };
            let sums = sums.data.as_ptr().wrapping_add(index * sums.stride);
            for_each_vector::<V>(
                channels,
                #[inline(always)]
                // SAFETY: the tile was clipped to the result, and `lanes` are inside a pixel.
                |channel, lanes| unsafe { self.tile(tile, sums, channel, lanes) },
            );
            if tile.width > 0 {
                for row in 0..tile.height {
                    let stored = out.start.wrapping_add(tile.first_pixel(row) * out.stride);
                    // SAFETY: these are the pixels that were just stored.
                    unsafe { epilogue.after_store::<V>(stored, tile.width, channels, out.stride) };
                }
            }
        }
    }
}

impl ToPixels<'_> {
    /// Transforms one vector of channels of a tile, and stores its pixels.
    ///
    /// # Safety
    /// The tile must be inside the result, and `sums` must be its matrix row. `lanes` from `channel` on must be inside
    /// a pixel.
    #[inline(always)]
    unsafe fn tile<V: Vector>(&self, tile: VisibleTile, sums: *const f32, channel: usize, lanes: Lanes<V>) {
        let Self { epilogue, ref out, .. } = *self;
        let channels = out.columns;
        // SAFETY: the caller vouches for the sums, and only the tile's visible pixels are touched.
        unsafe {
            let sums = sums.add(channel);
            let mut columns = [[V::splat(0.0); SIDE]; INPUT_SIDE];
            for column in 0..INPUT_SIDE {
                columns[column] =
                    to_pixels(six!(|row| lanes.load(sums.add((row * INPUT_SIDE + column) * channels))));
            }
            let bias = match epilogue.bias {
                Some(bias) => lanes.load(bias.as_ptr().add(channel)),
                None => V::splat(0.0),
            };
            for row in 0..tile.height {
                let first_pixel = tile.first_pixel(row);
                let mut pixels = to_pixels(six!(|column| columns[column][row]));
                for i in 0..SIDE {
                    pixels[i] = pixels[i] + bias;
                    if let Some(residual) = epilogue.residual
                        && i < tile.width
                    {
                        let at = (first_pixel + i) * residual.stride + channel;
                        pixels[i] = pixels[i] + lanes.load(residual.data.as_ptr().add(at));
                    }
                }
                epilogue.store(
                    &[pixels],
                    #[inline(always)]
                    |_, i, value| {
                        if i < tile.width {
                            lanes.store(out.start.add((first_pixel + i) * out.stride + channel), value);
                        }
                    },
                );
            }
        }
    }
}
