//! Rounding a quantised operand once, where it lies, so that its rows only have to be copied.
//!
//! That pays where rows overlap, as a convolution's windows do, and where they are too short to fill vectors.

use crate::Packed;
use crate::encoding::{Encoding, Quantiser, Rounding};
use crate::gemm::operands::Rows;
use crate::simd::{Bundle, CACHE_LINE, Dot, DotRoutine, Float, IntVector, Vector, Word, for_each_vector};

/// The number of elements to round once, from the first row's start to the last row's end, if that pays.
pub(super) fn elements_to_round(rows: &Rows, count: usize, weights: Packed) -> Option<usize> {
    let packing = weights.packing;
    let Some(Encoding { word, rounding: Rounding::Fixed(_) }) = packing.encoding else { return None };
    let last = count.checked_sub(1)?;
    let segment_len = packing.depth / rows.segments.len();
    let last_row = last / rows.width * rows.image_row_stride + (rows.width - 1) * rows.stride;
    let len = last_row + rows.segments.iter().max()? + segment_len;

    // Each segment is otherwise rounded in whole vectors of words. Copying those costs about a quarter as much.
    let row_by_row =
        count * rows.segments.len() * segment_len.next_multiple_of(packing.isa.lanes() * word.len());
    if len + row_by_row / 4 < row_by_row { Some(len) } else { None }
}

/// The words that this many rounded elements take. Whole vectors are stored and copied, so there is a spare one.
pub(super) fn words_for(elements: usize, weights: Packed) -> usize {
    elements.div_ceil(weights.packing.terms_per_word()) + CACHE_LINE
}

/// Rounds consecutive elements.
pub(super) struct RoundOnce<'a> {
    pub elements: &'a [f32],
    pub quantiser: Quantiser,
    /// Where the integers go. It has room for the [words](words_for) of the elements.
    pub steps: *mut i32,
    /// This is set if an element is NaN.
    pub has_nan: *mut bool,
}

impl DotRoutine for RoundOnce<'_> {
    #[inline(always)]
    unsafe fn run<D: Dot>(&self) {
        // SAFETY: the caller vouches for both pointers.
        unsafe {
            *self.has_nan =
                if self.quantiser.ties_to_even { self.round::<D, true>() } else { self.round::<D, false>() };
        }
    }
}

impl RoundOnce<'_> {
    /// Tells whether an element was NaN.
    ///
    /// # Safety
    /// The routine's contract must hold.
    #[inline(always)]
    unsafe fn round<D: Dot, const TIES_TO_EVEN: bool>(&self) -> bool {
        let Self { elements, quantiser, steps, .. } = *self;
        let from = elements.as_ptr();
        let mut probes = [Float::<D>::splat(0.0); 4];
        // SAFETY: `lanes` stay inside the elements, and each store starts within their words.
        unsafe {
            if D::WORD == Word::Pair {
                for_each_vector::<Bundle<Float<D>, 2>>(
                    elements.len(),
                    #[inline(always)]
                    |at, lanes| {
                        let parts = lanes.load(from.add(at)).parts();
                        let integers = quantise_each::<D, TIES_TO_EVEN, 2>(parts, quantiser, &mut probes);
                        D::Int::store_as_i16(integers, steps.add(at / 2).cast());
                    },
                );
            } else {
                for_each_vector::<Bundle<Float<D>, 4>>(
                    elements.len(),
                    #[inline(always)]
                    |at, lanes| {
                        let parts = lanes.load(from.add(at)).parts();
                        let integers = quantise_each::<D, TIES_TO_EVEN, 4>(parts, quantiser, &mut probes);
                        D::Int::store_as_i8(integers, D::WORD == Word::OffsetQuad, steps.add(at / 4).cast());
                    },
                );
            }
        }
        ((probes[0] + probes[1]) + (probes[2] + probes[3])).sum_lanes().is_nan()
    }
}

#[inline(always)]
fn quantise_each<D: Dot, const TIES_TO_EVEN: bool, const N: usize>(
    parts: [Float<D>; N],
    quantiser: Quantiser,
    probes: &mut [Float<D>; 4],
) -> [D::Int; N] {
    let mut integers = [D::Int::splat(0); N];
    for part in 0..N {
        integers[part] = quantise::<D, TIES_TO_EVEN>(parts[part], quantiser, &mut probes[part]);
    }
    integers
}

/// Rounds by the model's rule. Limited values are added to `probe`, which so becomes NaN only if one of them is.
#[inline(always)]
pub(super) fn quantise<D: Dot, const TIES_TO_EVEN: bool>(
    x: Float<D>,
    quantiser: Quantiser,
    probe: &mut Float<D>,
) -> D::Int {
    // One half would carry the float just below a tie over it.
    const ALMOST_HALF: f32 = 0.5_f32.next_down();
    let splat = Float::<D>::splat;
    let steps = (x * splat(quantiser.factor)).clamp(quantiser.min, quantiser.max);
    *probe = *probe + steps;
    if TIES_TO_EVEN {
        return D::Int::round(steps);
    }
    D::Int::truncate(steps + steps.if_less(splat(0.0), splat(-ALMOST_HALF), splat(ALMOST_HALF)))
}
