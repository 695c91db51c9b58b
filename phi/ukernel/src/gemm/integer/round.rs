//! Rounding rows of the left operand to integers.

use std::ops::Range;

use super::once::quantise;
use crate::Quantiser;
use crate::crossing::{self, TRIPLE};
use crate::encoding::{LEFT_NORM, MAX_GROUP_WORDS, Rounding};
use crate::gemm::operands::Operands;
use crate::simd::{
    Bundle, CACHE_LINE, Dot, DotRoutine, Float, IntVector, Lanes, Vector, Word, for_each_vector,
};

/// The distance between rounded rows, in words. Whole vectors are stored, so a row has a spare one at its end.
pub(super) const ROW_STRIDE: usize = MAX_GROUP_WORDS + CACHE_LINE;
/// The word of a rounded row that holds the `f32` which one step stands for.
pub(super) const ROW_SCALE: usize = ROW_STRIDE - 1;
/// The word that holds the integer from which the row's crossed sums start.
pub(super) const ROW_FIRST_SUM: usize = ROW_STRIDE - 2;
/// The rows that are rounded side by side. They share the bookkeeping, and hide the latency of each other's norms.
pub(super) const BATCH: usize = 4;

/// A sum of squares in this range has neither overflowed nor lost terms that matter.
const SAFE_SQUARES: Range<f32> = 1e-30..1e30;
/// This power of two brings a row's squares into that range from below, and its reciprocal does so from above.
const RESCALE: f32 = (1_u128 << 90) as f32;

/// Rounds one group of terms of some rows.
pub(super) struct RoundRows<'a> {
    pub operands: &'a Operands<'a>,
    pub rounding: Rounding,
    pub rows: Range<usize>,
    pub terms: Range<usize>,
    /// The operand's elements as integers, with a spare vector after them, if they have been rounded already.
    pub steps: Option<&'a [i32]>,
    /// Where the rounded rows go, [`ROW_STRIDE`] apart. It has room for whole batches.
    pub rounded: *mut i32,
    /// This is set if an element has no integer to stand for it.
    pub needs_repair: *mut bool,
}

impl DotRoutine for RoundRows<'_> {
    #[inline(always)]
    unsafe fn run<D: Dot>(&self) {
        // SAFETY: the caller vouches for the rows, the terms and both pointers.
        unsafe {
            if let Some(steps) = self.steps {
                let elements = self.operands.rows.data;
                return self.for_each_batch(
                    #[inline(always)]
                    |batch| batch.copy::<D>(elements, steps),
                );
            }
            let is_faithful = match self.rounding {
                Rounding::Dynamic if D::WORD.len() == 2 => self.round_dynamically::<D>(),
                Rounding::Dynamic => unreachable!("eight bits are too few for a dynamic scale"),
                Rounding::Fixed(_) if D::WORD.is_crossed() => unreachable!("only 16 bits are crossed"),
                Rounding::Fixed(quantiser) if quantiser.ties_to_even => self.quantise::<D, true>(quantiser),
                Rounding::Fixed(quantiser) => self.quantise::<D, false>(quantiser),
            };
            *self.needs_repair |= !is_faithful;
            if D::WORD.is_crossed() {
                self.cancel_excess::<D>();
            }
        }
    }
}

impl RoundRows<'_> {
    /// Calls `visit` with each batch. The last row is repeated to fill the last one.
    #[inline(always)]
    fn for_each_batch(&self, mut visit: impl FnMut(&Batch)) {
        let Operands { rows: left, segment_len, .. } = *self.operands;
        let first_segment = self.terms.start / segment_len;
        let mut batch = Batch {
            rows: [std::ptr::null(); BATCH],
            segments: &left.segments[first_segment..],
            segment_len,
            skipped: self.terms.start - first_segment * segment_len,
            len: self.terms.len(),
            rounded: self.rounded,
        };
        let mut y = self.rows.start / left.width;
        let mut x = self.rows.start % left.width;
        for first in self.rows.clone().step_by(BATCH) {
            for row in 0..BATCH {
                batch.rows[row] = left.start_at(y, x);
                if first + row + 1 < self.rows.end {
                    x += 1;
                }
                if x == left.width {
                    x = 0;
                    y += 1;
                }
            }
            visit(&batch);
            batch.rounded = batch.rounded.wrapping_add(BATCH * ROW_STRIDE);
        }
    }

    /// Scales each row to [`LEFT_NORM`] and rounds it. Tells whether all elements were finite.
    ///
    /// # Safety
    /// The routine's contract must hold.
    #[inline(always)]
    unsafe fn round_dynamically<D: Dot>(&self) -> bool {
        let mut is_finite = true;
        self.for_each_batch(
            #[inline(always)]
            // SAFETY: the batch's terms are in a checked operand, and its rounded rows are in the scratch.
            |batch| unsafe {
                let squares = batch.squared_sizes::<D>([1.0; BATCH]);
                if squares.iter().all(|sum| SAFE_SQUARES.contains(sum)) {
                    return batch.store_normalised::<D>([1.0; BATCH], squares);
                }
                let rescales = squares.map(rescale_for);
                let squares = batch.squared_sizes::<D>(rescales);
                is_finite &= squares.iter().all(|sum| sum.is_finite());
                batch.store_normalised::<D>(rescales, squares);
            },
        );
        is_finite
    }

    /// Gives each rounded row the first sum that cancels its excess.
    ///
    /// # Safety
    /// The routine's contract must hold, and the rows must have been rounded.
    #[inline(always)]
    unsafe fn cancel_excess<D: Dot>(&self) {
        let triples = self.terms.len().div_ceil(D::WORD.len()) / TRIPLE;
        for row in 0..self.rows.len() {
            // SAFETY: the row is in the scratch, and has a spare vector after its words.
            unsafe {
                let words = self.rounded.add(row * ROW_STRIDE);
                *words.add(ROW_FIRST_SUM) = D::excess(words, triples).wrapping_neg();
            }
        }
    }

    /// Rounds each row by the model's rule. Tells whether no element was NaN.
    ///
    /// # Safety
    /// The routine's contract must hold.
    #[inline(always)]
    unsafe fn quantise<D: Dot, const TIES_TO_EVEN: bool>(&self, quantiser: Quantiser) -> bool {
        let splat = Float::<D>::splat;
        let mut probes = [splat(0.0); BATCH];
        self.for_each_batch(
            #[inline(always)]
            // SAFETY: the batch's terms are in a checked operand, and its rounded rows are in the scratch.
            |batch| unsafe {
                batch.store::<D>(
                    [1.0; BATCH],
                    #[inline(always)]
                    |row, x| quantise::<D, TIES_TO_EVEN>(x, quantiser, &mut probes[row]),
                );
            },
        );
        let mut probe = splat(0.0);
        for row in 0..BATCH {
            probe = probe + probes[row];
        }
        !probe.sum_lanes().is_nan()
    }
}

/// The factor that makes a row's sum of squares safe, given what it is without one.
fn rescale_for(squares: f32) -> f32 {
    if squares < SAFE_SQUARES.start {
        RESCALE
    } else if squares < SAFE_SQUARES.end {
        1.0
    } else {
        RESCALE.recip()
    }
}

/// The elements of a few rows that belong to a group. They may span several of each row's segments.
struct Batch<'a> {
    rows: [*const f32; BATCH],
    /// The offsets of a row's segments, from the one in which the group starts.
    segments: &'a [usize],
    segment_len: usize,
    /// The elements of the first of those segments that belong to earlier groups.
    skipped: usize,
    /// The terms in the group.
    len: usize,
    /// Where the first row's integers go.
    rounded: *mut i32,
}

impl Batch<'_> {
    /// Calls `visit(term, offset, count)` for each segment's terms: the first one's index, and where they lie in a row.
    #[inline(always)]
    fn for_each_segment(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let mut skipped = self.skipped;
        let mut done = 0;
        for segment in self.segments {
            let count = (self.len - done).min(self.segment_len - skipped);
            visit(done, segment + skipped, count);
            skipped = 0;
            done += count;
            if done == self.len {
                break;
            }
        }
    }

    /// Stores the terms as words, from the `steps` that all `elements` of the operand have been rounded to.
    ///
    /// # Safety
    /// The steps must have a spare vector after the last term's, and the rounded rows must be writable.
    #[inline(always)]
    unsafe fn copy<D: Dot>(&self, elements: &[f32], steps: &[i32]) {
        let term_bytes = size_of::<i32>() / D::WORD.len();
        let vector_bytes = size_of::<i32>() * Float::<D>::LANES;
        // SAFETY: each copy starts within a segment's terms, and both sides have a spare vector after those.
        unsafe {
            let mut sources = [std::ptr::null::<u8>(); BATCH];
            for row in 0..BATCH {
                let first = self.rows[row].offset_from_unsigned(elements.as_ptr());
                sources[row] = steps.as_ptr().cast::<u8>().add(first * term_bytes);
            }
            self.for_each_segment(
                #[inline(always)]
                |term, offset, count| {
                    let mut at = 0;
                    while at < count * term_bytes {
                        for row in 0..BATCH {
                            let to =
                                self.rounded.add(row * ROW_STRIDE).cast::<u8>().add(term * term_bytes + at);
                            to.copy_from_nonoverlapping(
                                sources[row].add(offset * term_bytes + at),
                                vector_bytes,
                            );
                        }
                        at += vector_bytes;
                    }
                },
            );
            for row in 0..BATCH {
                *self.rounded.add(row * ROW_STRIDE + ROW_SCALE).cast() = 1.0_f32;
            }
        }
    }

    /// Calls `visit(row, term, vector)` for each vector of each row's terms.
    ///
    /// The last vector of a segment is padded with zeros, which the next segment's terms overlap.
    ///
    /// # Safety
    /// The terms must be readable.
    #[inline(always)]
    unsafe fn for_each<V: Vector>(&self, mut visit: impl FnMut(usize, usize, V)) {
        self.for_each_segment(
            #[inline(always)]
            |term, offset, count| {
                for_each_vector(
                    count,
                    #[inline(always)]
                    |at, lanes: Lanes<V>| {
                        for row in 0..BATCH {
                            // SAFETY: `lanes` stay inside the segment.
                            visit(row, term + at, unsafe { lanes.load(self.rows[row].add(offset + at)) });
                        }
                    },
                )
            },
        );
    }

    /// The square of what is scaled to [`LEFT_NORM`] in each rescaled row.
    ///
    /// That is its norm. If words are crossed, it is larger where the row's largest element would otherwise not fit.
    ///
    /// # Safety
    /// The terms must be readable.
    #[inline(always)]
    unsafe fn squared_sizes<D: Dot>(&self, rescales: [f32; BATCH]) -> [f32; BATCH] {
        // One step is kept free for the rounding of the factor.
        const HEADROOM: f32 = LEFT_NORM / (crossing::LARGEST - 1.0);
        let mut sums = [Bundle::<Float<D>, 2>::splat(0.0); BATCH];
        let mut largest = [Float::<D>::splat(0.0); BATCH];
        // SAFETY: the caller vouches for the terms.
        unsafe {
            self.for_each(
                #[inline(always)]
                |row, _, x: Bundle<Float<D>, 2>| {
                    let x = x * Vector::splat(rescales[row]);
                    sums[row] = x.mul_add(x, sums[row]);
                    if D::WORD.is_crossed() {
                        let [first, second] = x.parts();
                        largest[row] = largest[row].max(first.larger_magnitude(second));
                    }
                },
            );
        }
        let mut totals = [0.0; BATCH];
        for row in 0..BATCH {
            totals[row] = sums[row].sum_lanes();
            if D::WORD.is_crossed() {
                let by_element = (largest[row].max_lanes() * HEADROOM).powi(2);
                if by_element > totals[row] {
                    totals[row] = by_element;
                }
            }
        }
        totals
    }

    /// Stores each row with the size [`LEFT_NORM`], given its [squared size](Self::squared_sizes).
    ///
    /// # Safety
    /// The terms must be readable, and the rounded rows writable.
    #[inline(always)]
    unsafe fn store_normalised<D: Dot>(&self, rescales: [f32; BATCH], squares: [f32; BATCH]) {
        let mut factors = [0.0; BATCH];
        let mut scales = [0.0; BATCH];
        for row in 0..BATCH {
            let norm = squares[row].sqrt();
            // A row of zeros has no norm to divide by, and the finite terms of one that is not finite do not matter.
            if 0.0 < norm && norm < f32::INFINITY {
                factors[row] = LEFT_NORM / norm;
                scales[row] = norm * LEFT_NORM.recip() / rescales[row];
            }
        }
        // SAFETY: the caller vouches for both.
        unsafe {
            self.store::<D>(
                scales,
                #[inline(always)]
                |row, x| D::Int::round(x * Vector::splat(rescales[row]) * Vector::splat(factors[row])),
            );
        }
    }

    /// Stores the terms as words, and each row's scale. `round(row, vector)` makes the integers.
    ///
    /// # Safety
    /// The terms must be readable, and the rounded rows writable.
    #[inline(always)]
    unsafe fn store<D: Dot>(&self, scales: [f32; BATCH], mut round: impl FnMut(usize, Float<D>) -> D::Int) {
        let rounded = |row: usize| self.rounded.wrapping_add(row * ROW_STRIDE);
        // SAFETY: each store starts within the group's words, and a row has a spare vector after those.
        unsafe {
            if D::WORD.len() == 2 {
                self.for_each(
                    #[inline(always)]
                    |row, term, x: Bundle<Float<D>, 2>| {
                        let [first, second] = x.parts();
                        let steps = [round(row, first), round(row, second)];
                        D::Int::store_as_i16(steps, rounded(row).cast::<u8>().add(2 * term));
                    },
                );
            } else {
                self.for_each(
                    #[inline(always)]
                    |row, term, x: Bundle<Float<D>, 4>| {
                        let [first, second, third, fourth] = x.parts();
                        let steps =
                            [round(row, first), round(row, second), round(row, third), round(row, fourth)];
                        let is_offset = D::WORD == Word::OffsetQuad;
                        D::Int::store_as_i8(steps, is_offset, rounded(row).cast::<u8>().add(term));
                    },
                );
            }
            // The scales come last, since the spare vector may have been written over their place.
            for row in 0..BATCH {
                *rounded(row).add(ROW_SCALE).cast() = scales[row];
            }
        }
    }
}
