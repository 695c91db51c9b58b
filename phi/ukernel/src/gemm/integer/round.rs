//! Rounding rows of the left operand to integers.

use std::ops::Range;

use crate::Quantiser;
use crate::encoding::{LEFT_NORM, MAX_GROUP_WORDS, Rounding};
use crate::gemm::operands::Operands;
use crate::simd::{Bundle, CACHE_LINE, Dot, DotRoutine, Float, IntVector, Vector, Word, for_each_vector};

/// The distance between rounded rows, in words. Whole vectors are stored, so a row has a spare one at its end.
pub(super) const ROW_STRIDE: usize = MAX_GROUP_WORDS + CACHE_LINE;
/// The word of a rounded row that holds the `f32` which one step stands for.
pub(super) const ROW_SCALE: usize = ROW_STRIDE - 1;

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
    /// Where the rounded rows go, [`ROW_STRIDE`] apart.
    pub rounded: *mut i32,
    /// This is set if an element has no integer to stand for it.
    pub needs_repair: *mut bool,
}

impl DotRoutine for RoundRows<'_> {
    #[inline(always)]
    unsafe fn run<D: Dot>(&self) {
        // SAFETY: the caller vouches for the rows, the terms and both pointers.
        unsafe {
            let is_faithful = match self.rounding {
                Rounding::Dynamic if D::WORD == Word::Pair => self.round_dynamically::<D>(),
                Rounding::Dynamic => unreachable!("eight bits are too few for a dynamic scale"),
                Rounding::Fixed(quantiser) if quantiser.ties_to_even => self.quantise::<D, true>(quantiser),
                Rounding::Fixed(quantiser) => self.quantise::<D, false>(quantiser),
            };
            *self.needs_repair |= !is_faithful;
        }
    }
}

impl RoundRows<'_> {
    /// Calls `visit` with each row's terms, and with the place for its integers.
    #[inline(always)]
    fn for_each_row(&self, mut visit: impl FnMut(Terms, *mut i32)) {
        let Operands { rows: left, segment_len, .. } = *self.operands;
        let first_segment = self.terms.start / segment_len;
        let mut terms = Terms {
            row: std::ptr::null(),
            segments: &left.segments[first_segment..],
            segment_len,
            skipped: self.terms.start - first_segment * segment_len,
            len: self.terms.len(),
        };
        let mut y = self.rows.start / left.width;
        let mut x = self.rows.start % left.width;
        for index in 0..self.rows.len() {
            terms.row = left.start_at(y, x);
            visit(terms, self.rounded.wrapping_add(index * ROW_STRIDE));
            x += 1;
            if x == left.width {
                x = 0;
                y += 1;
            }
        }
    }

    /// Scales each row to [`LEFT_NORM`] and rounds it. Tells whether all elements were finite.
    ///
    /// # Safety
    /// The routine's contract must hold.
    #[inline(always)]
    unsafe fn round_dynamically<D: Dot>(&self) -> bool {
        let mut is_finite = true;
        self.for_each_row(
            #[inline(always)]
            // SAFETY: the terms are in a checked operand, and `to` is a row of the scratch.
            |terms, to| unsafe {
                let squares = terms.sum_of_squares::<Float<D>>(1.0);
                if SAFE_SQUARES.contains(&squares) {
                    terms.store_normalised::<D>(1.0, squares, to);
                } else {
                    let rescale = if squares < 1.0 { RESCALE } else { RESCALE.recip() };
                    let squares = terms.sum_of_squares::<Float<D>>(rescale);
                    is_finite &= squares.is_finite();
                    if squares > 0.0 && squares.is_finite() {
                        terms.store_normalised::<D>(rescale, squares, to);
                    } else {
                        to.write_bytes(0, terms.len.div_ceil(2));
                        *to.add(ROW_SCALE) = 0;
                    }
                }
            },
        );
        is_finite
    }

    /// Rounds each row by the model's rule. Tells whether no element was NaN.
    ///
    /// # Safety
    /// The routine's contract must hold.
    #[inline(always)]
    unsafe fn quantise<D: Dot, const TIES_TO_EVEN: bool>(&self, quantiser: Quantiser) -> bool {
        // One half would carry the float just below a tie over it.
        const ALMOST_HALF: f32 = 0.5_f32.next_down();
        let Quantiser { factor, min, max, .. } = quantiser;
        let splat = Float::<D>::splat;
        // Limited values are small, so their sum is NaN only if one of them is.
        let mut probe = splat(0.0);
        self.for_each_row(
            #[inline(always)]
            // SAFETY: the terms are in a checked operand, and `to` is a row of the scratch.
            |terms, to| unsafe {
                let mut row_probes = [splat(0.0); 4];
                terms.store::<D>(
                    to,
                    #[inline(always)]
                    |part, x| {
                        let steps = (x * splat(factor)).clamp(min, max);
                        row_probes[part] = row_probes[part] + steps;
                        if TIES_TO_EVEN {
                            return D::Int::round(steps);
                        }
                        let half = steps.if_less(splat(0.0), splat(-ALMOST_HALF), splat(ALMOST_HALF));
                        D::Int::truncate(steps + half)
                    },
                );
                probe = probe + ((row_probes[0] + row_probes[1]) + (row_probes[2] + row_probes[3]));
                *to.add(ROW_SCALE).cast() = 1.0_f32;
            },
        );
        !probe.sum_lanes().is_nan()
    }
}

/// The elements of one row that belong to a group. They may span several of the row's segments.
#[derive(Clone, Copy)]
struct Terms<'a> {
    row: *const f32,
    /// The offsets of the row's segments, from the one in which the group starts.
    segments: &'a [usize],
    segment_len: usize,
    /// The elements of the first of those segments that belong to earlier groups.
    skipped: usize,
    len: usize,
}

impl Terms<'_> {
    /// Calls `visit(index, vector)` for each vector of the terms, where `index` counts terms.
    ///
    /// The last vector of each segment is padded with zeros, which the next segment's indices overlap.
    ///
    /// # Safety
    /// The terms must be readable.
    #[inline(always)]
    unsafe fn for_each<V: Vector>(self, mut visit: impl FnMut(usize, V)) {
        let mut segment = self.segments.as_ptr();
        let mut skipped = self.skipped;
        let mut done = 0;
        while done < self.len {
            let count = (self.len - done).min(self.segment_len - skipped);
            // SAFETY: terms remain, so there is another segment.
            let start = unsafe { self.row.add(*segment + skipped) };
            for_each_vector::<V>(
                count,
                #[inline(always)]
                // SAFETY: `lanes` stay inside the segment.
                |at, lanes| visit(done + at, unsafe { lanes.load(start.add(at)) }),
            );
            segment = segment.wrapping_add(1);
            skipped = 0;
            done += count;
        }
    }

    /// The sum of the squares of `rescale` times each term.
    ///
    /// # Safety
    /// The terms must be readable.
    #[inline(always)]
    unsafe fn sum_of_squares<V: Vector>(self, rescale: f32) -> f32 {
        let mut sum = Bundle::<V, 2>::splat(0.0);
        // SAFETY: the caller vouches for the terms.
        unsafe {
            self.for_each(
                #[inline(always)]
                |_, x: Bundle<V, 2>| {
                    let x = x * Vector::splat(rescale);
                    sum = x.mul_add(x, sum);
                },
            );
        }
        sum.sum_lanes()
    }

    /// Stores the terms with the norm [`LEFT_NORM`], and their scale, given their [`Self::sum_of_squares`].
    ///
    /// # Safety
    /// The terms must be readable, and a rounded row must be writable at `to`.
    #[inline(always)]
    unsafe fn store_normalised<D: Dot>(self, rescale: f32, squares: f32, to: *mut i32) {
        let norm = squares.sqrt();
        let factor = Float::<D>::splat(LEFT_NORM / norm);
        // SAFETY: the caller vouches for both.
        unsafe {
            self.store::<D>(
                to,
                #[inline(always)]
                |_, x| D::Int::round(x * Vector::splat(rescale) * factor),
            );
            *to.add(ROW_SCALE).cast() = norm * LEFT_NORM.recip() / rescale;
        }
    }

    /// Stores the terms as words. Several vectors make one of words, and `round(part, vector)` rounds each of them.
    ///
    /// # Safety
    /// The terms must be readable, and a rounded row must be writable at `to`.
    #[inline(always)]
    unsafe fn store<D: Dot>(self, to: *mut i32, mut round: impl FnMut(usize, Float<D>) -> D::Int) {
        let to = to.cast::<u8>();
        // SAFETY: each store starts within the group's words, and the row has a spare vector after those.
        unsafe {
            if D::WORD == Word::Pair {
                self.for_each(
                    #[inline(always)]
                    |index, x: Bundle<Float<D>, 2>| {
                        let [first, second] = x.parts();
                        D::Int::store_as_i16([round(0, first), round(1, second)], to.add(2 * index));
                    },
                );
            } else {
                self.for_each(
                    #[inline(always)]
                    |index, x: Bundle<Float<D>, 4>| {
                        let [first, second, third, fourth] = x.parts();
                        let steps = [round(0, first), round(1, second), round(2, third), round(3, fourth)];
                        D::Int::store_as_i8(steps, D::WORD == Word::OffsetQuad, to.add(index));
                    },
                );
            }
        }
    }
}
