//! The register tile of an integer product: a few rounded rows times one slab.

use super::round::{ROW_SCALE, ROW_STRIDE};
use crate::EpilogueArgs;
use crate::encoding::{FIRST_SUMS, MAX_PANEL_WIDTH, SCALES, WEIGHTS};
use crate::simd::{CACHE_LINE, Dot, DotRoutine, Float, IntVector, Lanes, Vector, prefetch};

/// The bias of a panel that has none.
static NO_BIAS: [f32; MAX_PANEL_WIDTH] = [0.0; MAX_PANEL_WIDTH];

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
    /// Whether `out` holds the sums of earlier groups.
    pub resumes: bool,
    /// The epilogue. Only that of the last group has more than a bias.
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
                let out = tile.out.add(tile.first_row * tile.out_stride + tile.first_column);
                let sums = Self::sum::<D>(&mut tile);

                // Each value starts as the sum in the weights' units, and is then added to what came before it.
                let scales = tile.slab.add(SCALES * WIDTH * vector_len).cast::<f32>();
                let mut values = [[Float::<D>::splat(0.0); WIDTH]; ROWS];
                macro_rules! each {
                    (|$row:ident, $column:ident| $value:expr) => {
                        for $row in 0..ROWS {
                            for $column in 0..WIDTH {
                                values[$row][$column] = $value;
                            }
                        }
                    };
                }
                each!(|row, column| sums[row][column].to_float()
                    * Vector::load(scales.add(column * vector_len)));

                // A bias is a matrix whose rows are all the same, so one loop serves it and the earlier sums.
                let mut before = NO_BIAS.as_ptr();
                let mut before_stride = 0;
                if tile.resumes {
                    before = out;
                    before_stride = tile.out_stride;
                } else if let Some(bias) = epilogue.bias {
                    before = bias.as_ptr().add(tile.first_column);
                }
                each!(|row, column| {
                    let row_scale = Vector::splat(*tile.rounded.add(row * ROW_STRIDE + ROW_SCALE).cast());
                    let addend = lanes(column).load(before.add(row * before_stride + column * vector_len));
                    values[row][column].mul_add(row_scale, addend)
                });
                if let Some(residual) = epilogue.residual {
                    let start =
                        residual.data.as_ptr().add(tile.first_row * residual.stride + tile.first_column);
                    each!(|row, column| {
                        values[row][column]
                            + lanes(column).load(start.add(row * residual.stride + column * vector_len))
                    });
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
                step!();
                tile.prefetch = tile.prefetch.wrapping_add(tile.prefetch_step);
            }
            sums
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
