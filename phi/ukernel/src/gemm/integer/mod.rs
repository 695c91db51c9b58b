//! Products in integer arithmetic, of `f32` rows and [encoded](crate::encoding) weights.
//!
//! A sweep of rows is rounded into scratch, one group of terms at a time, and then passes through all panels. Each
//! row is rounded on its own, so its result does not depend on the other rows, or on how the work is divided.

mod once;
mod repair;
mod round;
mod tile;

use std::ops::Range;

use once::RoundOnce;
use round::{BATCH, ROW_STRIDE, RoundRows};
use tile::{Addend, Tile};

use super::lookahead::{Lookahead, lookahead};
use super::operands::{Operands, Rows};
use crate::encoding::{Encoding, Group, Rounding, WEIGHTS};
use crate::simd::{CACHE_LINE, Dot, DotRoutine, Float, Vector};
use crate::{EpilogueArgs, MatrixMut, Packed};

/// Weights of up to this many words stay in the second-level cache while rows pass by.
const RESIDENT_WEIGHTS: usize = 128 << 10;
/// The rows in a sweep over resident weights: few enough for their inputs and outputs to stay close.
const SHORT_SWEEP: usize = 48;
/// The most rows in a sweep over other weights, which each sweep has to read again.
const LONG_SWEEP: usize = 288;

/// The length of the scratch that [`gemm_integer`] needs for `count` rows.
pub fn integer_scratch_len(rows: &Rows, count: usize, weights: Packed) -> usize {
    let elements = once::elements_to_round(rows, count, weights);
    sweep_len(count, weights) + elements.map_or(0, |elements| once::words_for(elements, weights))
}

/// The words that hold one group of a sweep's rows.
fn sweep_len(rows: usize, weights: Packed) -> usize {
    rows_per_sweep(rows, weights).next_multiple_of(BATCH) * ROW_STRIDE
}

/// Computes `out = epilogue(rows * weights)` as [`gemm`](super::gemm()) does, for weights that are integers.
pub fn gemm_integer(
    rows: Rows,
    weights: Packed,
    epilogue: &EpilogueArgs,
    out: MatrixMut,
    scratch: &mut [i32],
) {
    let encoding = weights.packing.encoding.expect("the weights are integers");
    let sweep_rows = rows_per_sweep(out.rows, weights);
    let (rounded, spare) = scratch.split_at_mut(sweep_len(out.rows, weights));
    if let Some(operands) = Operands::check(rows, weights, epilogue, out) {
        let steps = round_once(&operands, encoding, spare);
        let product = Product { operands, encoding, sweep_rows, rounded: rounded.as_mut_ptr(), steps };
        // SAFETY: the operands were checked, the scratch holds a sweep, and the steps cover the rows.
        unsafe { weights.packing.isa.enter_dot(encoding.word, &product) }
    }
}

/// Rounds all of the left operand into `scratch`, if that pays and no element is NaN.
fn round_once<'a>(operands: &Operands, encoding: Encoding, scratch: &'a mut [i32]) -> Option<&'a [i32]> {
    let Rounding::Fixed(quantiser) = encoding.rounding else { return None };
    let Operands { ref rows, weights, .. } = *operands;
    let elements = &rows.data[..once::elements_to_round(rows, operands.out.rows, weights)?];
    let steps = &mut scratch[..once::words_for(elements.len(), weights)];
    let mut has_nan = false;
    let routine = RoundOnce { elements, quantiser, steps: steps.as_mut_ptr(), has_nan: &raw mut has_nan };
    // SAFETY: the steps have room for the elements' words.
    unsafe { weights.packing.isa.enter_dot(encoding.word, &routine) };
    if has_nan { None } else { Some(steps) }
}

fn rows_per_sweep(rows: usize, weights: Packed) -> usize {
    if rows < 2 * SHORT_SWEEP {
        return rows;
    }
    if weights.data.len() <= RESIDENT_WEIGHTS {
        return SHORT_SWEEP;
    }
    rows.div_ceil(rows.div_ceil(LONG_SWEEP))
}

/// A whole product.
struct Product<'a> {
    operands: Operands<'a>,
    encoding: Encoding,
    sweep_rows: usize,
    /// The scratch, which holds one group of a sweep's rows.
    rounded: *mut i32,
    /// The left operand as integers, if it has been [rounded once](once).
    steps: Option<&'a [i32]>,
}

impl DotRoutine for Product<'_> {
    #[inline(always)]
    unsafe fn run<D: Dot>(&self) {
        let Self { ref operands, encoding, sweep_rows, rounded, steps } = *self;
        let depth = operands.weights.packing.depth;
        let sweeps = operands.out.rows.div_ceil(sweep_rows);
        for index in 0..sweeps {
            let rows = index * sweep_rows..operands.out.rows.min((index + 1) * sweep_rows);
            // Weights that do not stay in the cache are cold in every sweep.
            let is_resident = operands.weights.data.len() <= RESIDENT_WEIGHTS;
            let lookahead = lookahead(operands, &rows, index, sweeps).filter(|_| is_resident);
            let mut sweep = Sweep::new::<D>(self, rows.clone(), lookahead);
            for group in encoding.groups(depth) {
                let mut needs_repair = false;
                let round = RoundRows {
                    operands,
                    rounding: encoding.rounding,
                    rows: rows.clone(),
                    terms: group.terms.clone(),
                    steps,
                    rounded,
                    needs_repair: &raw mut needs_repair,
                };
                // SAFETY: the rows and the group exist, and the scratch holds a sweep.
                unsafe {
                    D::enter(&round);
                    if needs_repair {
                        repair::add_lost_terms(operands, encoding, rows.clone(), &group);
                    }
                    sweep.multiply_group::<D>(&group, group.terms.start > 0 || needs_repair);
                }
            }
        }
    }
}

/// Some rows, on their way through the panels.
struct Sweep<'a> {
    product: &'a Product<'a>,
    rows: Range<usize>,
    /// The rows of each panel.
    panel_rows: usize,
    /// The next address of the [`Lookahead`]. Without one, tiles prefetch the next slab of weights.
    ahead: Option<*const f32>,
    /// How far `ahead` moves with each step of a tile.
    ahead_step: usize,
}

impl<'a> Sweep<'a> {
    /// Plans a sweep of `rows`, whose steps share out the prefetching of `lookahead`.
    #[inline(always)]
    fn new<D: Dot>(product: &'a Product, rows: Range<usize>, lookahead: Option<Lookahead>) -> Self {
        let packing = product.operands.weights.packing;
        let panel_rows = packing.panel_rows();
        let panels = packing.columns.div_ceil(packing.panel_width);
        let tiles = rows.len().div_ceil(D::TILE_ROWS[packing.panel_width / Float::<D>::LANES - 1]);
        let len = lookahead.map_or(0, |lookahead| lookahead.len);
        let ahead_step = len.div_ceil(panels * tiles * panel_rows).min(CACHE_LINE);
        Self { product, rows, panel_rows, ahead: lookahead.map(|lookahead| lookahead.start), ahead_step }
    }

    /// Adds one group's terms to the sums of all columns. The last group also applies the activation.
    ///
    /// If it `resumes`, the result holds sums to go on from. Otherwise they start from the bias and the residual.
    ///
    /// # Safety
    /// The sweep's rows and the group must exist, and the scratch must hold that group of those rows.
    #[inline(always)]
    unsafe fn multiply_group<D: Dot>(&mut self, group: &Group, resumes: bool) {
        let Operands { weights, epilogue, out, .. } = &self.product.operands;
        let panel_width = weights.packing.panel_width;
        let is_last = group.terms.end == weights.packing.depth;
        let no_epilogue = EpilogueArgs::default();
        let earlier = Addend { start: out.start, stride: out.stride };
        let mut residual =
            epilogue.residual.map(|matrix| Addend { start: matrix.data.as_ptr(), stride: matrix.stride });
        if epilogue.overwrites_residual {
            residual = Some(earlier);
        }

        for first_column in (0..out.columns).step_by(panel_width) {
            let columns = panel_width.min(out.columns - first_column);
            let vectors = columns.div_ceil(Float::<D>::LANES);
            let tiles = self.rows.len().div_ceil(D::TILE_ROWS[vectors - 1]);
            let next_slab = if first_column + columns < out.columns {
                self.slab_at::<D>(first_column + panel_width, group.first_row)
            } else {
                self.slab_at::<D>(0, group.first_row + WEIGHTS + group.words)
            };
            let mut tile = Tile {
                rounded: self.product.rounded,
                repeats: 0,
                steps: group.words,
                slab: self.slab_at::<D>(first_column, group.first_row).cast(),
                prefetch: self.ahead.unwrap_or(next_slab),
                prefetch_step: match self.ahead {
                    Some(_) => self.ahead_step,
                    None => panel_width.div_ceil(tiles).min(CACHE_LINE),
                },
                bias: if resumes { None } else { epilogue.bias },
                addend: if resumes { Some(earlier) } else { residual },
                epilogue: if is_last { epilogue } else { &no_epilogue },
                first_row: self.rows.start,
                first_column,
                columns,
                out: out.start,
                out_stride: out.stride,
            };
            // Tiles are of even height: 49 rows are seven tiles of 7, not six of 8 and a slow one of 1.
            let height = self.rows.len() / tiles;
            let taller = self.rows.len() % tiles;
            // SAFETY: the tiles cover the sweep's rows and the panel's columns, and no more.
            unsafe {
                tile.run_down::<D>(taller, height + 1, vectors);
                tile.run_down::<D>(tiles - taller, height, vectors);
                let stored = out.start.add(self.rows.start * out.stride + first_column);
                tile.epilogue.after_store::<Float<D>>(stored, self.rows.len(), columns, out.stride);
            }
            if self.ahead.is_some() {
                self.ahead = Some(tile.prefetch);
            }
        }
    }

    /// The address of a row of the panel that starts at `first_column`.
    #[inline(always)]
    fn slab_at<D: Dot>(&self, first_column: usize, row: usize) -> *const f32 {
        let weights = self.product.operands.weights;
        let columns = weights.packing.panel_width.min(weights.packing.columns - first_column);
        let width = columns.next_multiple_of(Float::<D>::LANES);
        weights.data.as_ptr().wrapping_add(first_column * self.panel_rows + row * width)
    }
}
