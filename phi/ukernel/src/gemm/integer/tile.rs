//! The register tile of an integer product: a few rounded rows times one slab.

use super::round::{ROW_FIRST_SUM, ROW_SCALE, ROW_STRIDE};
use crate::EpilogueArgs;
use crate::crossing::TRIPLE;
use crate::encoding::{FIRST_SUMS, SCALES, WEIGHTS};
use crate::simd::{CACHE_LINE, Dot, DotRoutine, Float, IntVector, Lanes, Vector, prefetch, prefetch_near};

/// How many steps ahead a tile asks for its weights, which come from the second-level cache.
const STEPS_AHEAD: usize = 8;

/// A matrix that is as large as the result, and may be the result itself.
#[derive(Clone, Copy)]
pub(super) struct Addend {
    pub start: *const f32,
    pub stride: usize,
}

/// The arguments of several tiles of one size that follow each other down the result.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    /// The first tile's first rounded row.
    pub rounded: *const i32,
    /// The number of tiles.
    pub repeats: usize,
    /// The words in the group. Each step adds one word's terms to every sum.
    pub steps: usize,
    pub slab: *const i32,
    /// The next address to prefetch.
    pub prefetch: *const f32,
    /// How far that address moves with each step.
    pub prefetch_step: usize,
    /// The bias of all columns, unless earlier groups have added it.
    pub bias: Option<&'a [f32]>,
    /// The residual, or else the sums of earlier groups.
    pub addend: Option<Addend>,
    /// The steps after the additions. Only the last group has any.
    pub epilogue: &'a EpilogueArgs<'a>,
    /// The first tile's first row in the result.
    pub first_row: usize,
    pub first_column: usize,
    pub columns: usize,
    /// The first element of the whole result.
    pub out: *mut f32,
    pub out_stride: usize,
}

impl Tile<'_> {
    /// Computes `count` tiles of one size, and moves on to the rows below them.
    ///
    /// # Safety
    /// Each of the tiles must lie inside every operand.
    #[inline(always)]
    pub(super) unsafe fn run_down<D: Dot>(&mut self, count: usize, height: usize, vectors: usize) {
        if count == 0 {
            return;
        }
        self.repeats = count;
        // SAFETY: the caller vouches for the tiles.
        unsafe { self.run::<D>(height, vectors) };
        self.rounded = self.rounded.wrapping_add(count * height * ROW_STRIDE);
        self.first_row += count * height;
        self.prefetch = self.prefetch.wrapping_add(count * self.steps * self.prefetch_step);
    }

    /// The offset of the first tile's first element in a matrix that is as large as the result.
    #[inline(always)]
    fn corner(&self, stride: usize) -> usize {
        self.first_row * stride + self.first_column
    }

    /// Calls the instance of this size.
    ///
    /// # Safety
    /// With this size, each of the tiles must lie inside every operand.
    #[inline(always)]
    #[allow(clippy::collapsible_match, clippy::collapsible_if)] // A guard would not keep an instance from being compiled.
    unsafe fn run<D: Dot>(&self, height: usize, vectors: usize) {
        // Each entry is a width in vectors, and then the heights that some instruction uses with it.
        macro_rules! instances {
            ($($width:literal: $($rows:literal)*;)*) => {
                match (vectors, height) {
                    $($(($width, $rows) => {
                        if const { $width <= D::TILE_ROWS.len() && $rows <= D::TILE_ROWS[$width - 1] } {
                            if const { !D::Int::HAS_FAST_MASKS } {
                                if self.columns == $width * Float::<D>::LANES {
                                    return D::enter(&Instance::<$rows, $width, true>(self));
                                }
                            }
                            return D::enter(&Instance::<$rows, $width, false>(self));
                        }
                    })*)*
                    _ => {}
                }
            };
        }
        // SAFETY: the caller vouches for tiles of this size.
        unsafe {
            instances! {
                1: 1 2 3 4 5 6 7 8;
                2: 1 2 3 4 5 6 7 8;
                3: 1 2 3 4 5 6 7 8;
                4: 1 2 3 4 5 6;
            }
        }
        unreachable!("no integer tile of {height} rows and {vectors} vectors")
    }
}

/// The code for tiles of `ROWS` rows and `WIDTH` vectors. Unless `WHOLE`, the last vector is masked to the columns.
struct Instance<'a, const ROWS: usize, const WIDTH: usize, const WHOLE: bool>(&'a Tile<'a>);

impl<const ROWS: usize, const WIDTH: usize, const WHOLE: bool> DotRoutine
    for Instance<'_, ROWS, WIDTH, WHOLE>
{
    #[inline(always)]
    unsafe fn run<D: Dot>(&self) {
        // These are local copies, which the compiler knows that no store can change.
        let mut tile = *self.0;
        let epilogue = *tile.epilogue;
        let vector_len = Float::<D>::LANES;
        let last_lanes = if WHOLE {
            Lanes::All
        } else {
            Lanes::<Float<D>>::First(Float::<D>::mask(tile.columns - (WIDTH - 1) * vector_len))
        };
        let lanes = |column: usize| if column + 1 == WIDTH { last_lanes } else { Lanes::All };

        for _ in 0..tile.repeats {
            // SAFETY: each tile lies inside every operand, and its last vector is masked to the columns.
            unsafe {
                let out = tile.out.add(tile.corner(tile.out_stride));
                let addend = tile
                    .addend
                    .map(|Addend { start, stride }| Addend { start: start.add(tile.corner(stride)), stride });
                if let Some(addend) = addend
                    && addend.start != out
                {
                    Self::prefetch_below::<D>(addend.start, addend.stride);
                }
                Self::prefetch_below::<D>(out, tile.out_stride);
                let sums = Self::sum::<D>(&mut tile);

                let mut values = [[Float::<D>::splat(0.0); WIDTH]; ROWS];
                for column in 0..WIDTH {
                    let at = column * vector_len;
                    let column_scales = Vector::load(tile.slab.add(SCALES * WIDTH * vector_len + at).cast());
                    let bias = match tile.bias {
                        Some(bias) => lanes(column).load(bias.as_ptr().add(tile.first_column + at)),
                        None => Vector::splat(0.0),
                    };
                    // Turns each sum of this column into a float, and adds it to `$start`.
                    macro_rules! scale_and_add {
                        (|$row:ident| $start:expr) => {
                            for $row in 0..ROWS {
                                let row_scale = *tile.rounded.add($row * ROW_STRIDE + ROW_SCALE).cast();
                                let sum = sums[$row][column].to_float() * column_scales;
                                values[$row][column] = sum.mul_add(Vector::splat(row_scale), $start);
                            }
                        };
                    }
                    match addend {
                        Some(Addend { start, stride }) => {
                            scale_and_add!(|row| bias + lanes(column).load(start.add(row * stride + at)))
                        }
                        None => scale_and_add!(|row| bias),
                    }
                }
                epilogue.store(
                    &values,
                    #[inline(always)]
                    |row, column, value| {
                        lanes(column).store(out.add(row * tile.out_stride + column * vector_len), value)
                    },
                );
            }
            tile.rounded = tile.rounded.wrapping_add(ROWS * ROW_STRIDE);
            tile.first_row += ROWS;
        }
    }
}

impl<const ROWS: usize, const WIDTH: usize, const WHOLE: bool> Instance<'_, ROWS, WIDTH, WHOLE> {
    /// Computes one tile's integer sums, and moves its prefetching on.
    ///
    /// # Safety
    /// The tile must lie inside the rounded rows and the slab.
    #[inline(always)]
    unsafe fn sum<D: Dot>(tile: &mut Tile) -> [[D::Int; WIDTH]; ROWS] {
        let row_len = WIDTH * Float::<D>::LANES;
        // SAFETY: the caller vouches for both operands, and each step stays within the group.
        unsafe {
            let mut sums = [Self::load_row::<D>(tile.slab.add(FIRST_SUMS * row_len)); ROWS];
            let mut weights = tile.slab.add(WEIGHTS * row_len);
            let mut left = tile.rounded;
            let end = left.add(tile.steps);
            macro_rules! step {
                () => {
                    let slab_row = Self::load_row::<D>(weights);
                    for row in 0..ROWS {
                        let word = D::Int::splat(*left.add(row * ROW_STRIDE));
                        for column in 0..WIDTH {
                            sums[row][column] = D::add_products(sums[row][column], word, slab_row[column]);
                        }
                    }
                    weights = weights.add(row_len);
                    left = left.add(1);
                };
            }
            // Adds the terms of one lane of each row's `$words`.
            macro_rules! step_by_lane {
                ($words:ident[$lane:literal]) => {
                    let slab_row = Self::load_row::<D>(weights);
                    for row in 0..ROWS {
                        for column in 0..WIDTH {
                            sums[row][column] = D::add_lane_products::<$lane>(
                                sums[row][column],
                                $words[row],
                                slab_row[column],
                            );
                        }
                    }
                    weights = weights.add(row_len);
                };
            }
            if D::WORD.is_crossed() {
                for row in 0..ROWS {
                    let first_sum = D::Int::splat(*left.add(row * ROW_STRIDE + ROW_FIRST_SUM));
                    for column in 0..WIDTH {
                        sums[row][column] = D::add_sums(sums[row][column], first_sum);
                    }
                }
                for _ in 0..tile.steps / TRIPLE {
                    for _ in 0..TRIPLE {
                        prefetch(tile.prefetch);
                        tile.prefetch = tile.prefetch.wrapping_add(tile.prefetch_step);
                    }
                    Self::add_crossed_words::<D>(&mut sums, left, weights);
                    weights = weights.add(2 * row_len);
                    left = left.add(2);
                    step!();
                }
            }
            if Float::<D>::MULTIPLIES_BY_LANE {
                for _ in 0..tile.steps / 4 {
                    prefetch(tile.prefetch);
                    let mut words = [D::Int::splat(0); ROWS];
                    for row in 0..ROWS {
                        words[row] = D::Int::load(left.add(row * ROW_STRIDE));
                    }
                    step_by_lane!(words[0]);
                    step_by_lane!(words[1]);
                    step_by_lane!(words[2]);
                    step_by_lane!(words[3]);
                    left = left.add(4);
                    tile.prefetch = tile.prefetch.wrapping_add(4 * tile.prefetch_step);
                }
            }
            // Where one request for a cache line serves four steps, they share the loop's overhead too.
            if Float::<D>::UNROLLS && tile.prefetch_step <= CACHE_LINE / 4 {
                for _ in 0..tile.steps / 4 {
                    prefetch(tile.prefetch);
                    step!();
                    step!();
                    step!();
                    step!();
                    tile.prefetch = tile.prefetch.wrapping_add(4 * tile.prefetch_step);
                }
            }
            while left != end {
                prefetch(tile.prefetch);
                if Float::<D>::LANES == CACHE_LINE {
                    for column in 0..WIDTH {
                        prefetch_near(
                            weights.wrapping_add(STEPS_AHEAD * row_len + column * CACHE_LINE).cast(),
                        );
                    }
                }
                step!();
                tile.prefetch = tile.prefetch.wrapping_add(tile.prefetch_step);
            }
            sums
        }
    }

    /// Adds the terms of two words of each row, and their [excess](crate::crossing), with one multiplication.
    ///
    /// # Safety
    /// Each row must have two words at `left`, and two rows of the slab must be readable at `weights`.
    #[inline(always)]
    unsafe fn add_crossed_words<D: Dot>(
        sums: &mut [[D::Int; WIDTH]; ROWS],
        left: *const i32,
        weights: *const i32,
    ) {
        // SAFETY: the caller vouches for both operands.
        unsafe {
            let first_weights = Self::load_row::<D>(weights);
            let second_weights = Self::load_row::<D>(weights.add(WIDTH * Float::<D>::LANES));
            for row in 0..ROWS {
                let first = D::Int::splat(*left.add(row * ROW_STRIDE));
                let second = D::Int::splat(*left.add(row * ROW_STRIDE + 1));
                for column in 0..WIDTH {
                    let factor = D::add_words(first, second_weights[column]);
                    let other_factor = D::add_words(second, first_weights[column]);
                    sums[row][column] = D::add_products(sums[row][column], factor, other_factor);
                }
            }
        }
    }

    /// Asks for the next tile's part of a matrix, given this tile's. Short sums would otherwise wait for it.
    #[inline(always)]
    fn prefetch_below<D: Dot>(start: *const f32, stride: usize) {
        for row in ROWS..2 * ROWS {
            for at in (0..WIDTH * Float::<D>::LANES).step_by(CACHE_LINE) {
                prefetch(start.wrapping_add(row * stride + at));
            }
        }
    }

    /// Loads a row of a slab.
    ///
    /// # Safety
    /// `WIDTH` vectors must be readable at `from`.
    #[inline(always)]
    unsafe fn load_row<D: Dot>(from: *const i32) -> [D::Int; WIDTH] {
        let mut row = [D::Int::splat(0); WIDTH];
        for column in 0..WIDTH {
            // SAFETY: the caller vouches for the row.
            row[column] = unsafe { D::Int::load(from.add(column * Float::<D>::LANES)) };
        }
        row
    }
}
