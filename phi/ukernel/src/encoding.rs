//! How weights are stored as integers, and by what rule a product rounds its left operand to match.
//!
//! The depth of a product is cut into *groups*. Each group is summed in 32-bit integers and has scales of its own, and
//! the groups are added up in `f32`. A panel stores one slab for each group, with these rows:
//!
//! | Rows | Hold, for each column |
//! | --- | --- |
//! | [`SCALES`] | The `f32` that one step of its weights stands for |
//! | [`FIRST_SUMS`] | The integer that its sum starts from, which cancels the left operand's [offset](Word::offset) or the column's [excess](crossing) |
//! | From [`WEIGHTS`] on | A [`Word`] of consecutive weights |

use std::ops::Range;

use crate::crossing;
use crate::simd::Word;

pub(crate) const SCALES: usize = 0;
pub(crate) const FIRST_SUMS: usize = 1;
pub(crate) const WEIGHTS: usize = 2;

/// The most words in a group. A shorter group is rounded more finely, but its sums are converted more often.
pub(crate) const MAX_GROUP_WORDS: usize = 256;

/// The Euclidean norm to which int16 scales a group of the left operand. No element can then pass 32,767.
pub(crate) const LEFT_NORM: f32 = 32_700.0;
/// The most that int16 lets the norm of a group of weights be.
const WEIGHTS_NORM: f32 = 65_500.0;

// By the Cauchy-Schwarz inequality no partial sum exceeds the product of the two norms, so int16 cannot overflow.
// Rounding adds at most half a step to each element, and so `sqrt(elements) / 2` to a norm.
const _: () = {
    let rounding = (2 * MAX_GROUP_WORDS).isqrt() as f64 / 2.0 + 1.0;
    assert!((LEFT_NORM as f64 + rounding) * (WEIGHTS_NORM as f64 + rounding) < i32::MAX as f64);
};

/// A group of weights whose largest is smaller than this is stored as zeros.
const NEGLIGIBLE: f32 = 1e-30;
/// The columns of the widest panel.
const MAX_PANEL_WIDTH: usize = 64;

/// The rule by which a quantised model rounds an operand: to `round(clamp(factor * x, min, max))`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantiser {
    /// The number of steps in one unit of the operand.
    pub factor: f32,
    /// The lowest step.
    pub min: f32,
    /// The highest step.
    pub max: f32,
    /// Whether a tie goes to the even step, rather than away from zero.
    pub ties_to_even: bool,
}

/// How the left operand is rounded.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rounding {
    /// To 16 bits, with a scale that is found for each group of each row.
    Dynamic,
    /// To 8 bits, as the model says. Its weights are whole steps already.
    Fixed(Quantiser),
}

/// The form of an integer product's operands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encoding {
    pub word: Word,
    pub rounding: Rounding,
}

/// Some terms of every sum.
#[derive(Clone)]
pub(crate) struct Group {
    /// Its rows of the matrix of weights.
    pub terms: Range<usize>,
    /// The words that those take.
    pub words: usize,
    /// The row of a panel at which its slab starts.
    pub first_row: usize,
}

impl Encoding {
    /// The words in each group but the last. Groups are about equally long, and start on a cache line of words.
    #[inline]
    fn group_words(self, depth: usize) -> usize {
        let words = depth.div_ceil(self.word.len());
        if words <= MAX_GROUP_WORDS {
            return words;
        }
        words.div_ceil(words.div_ceil(MAX_GROUP_WORDS)).next_multiple_of(16)
    }

    /// The groups of a product of this depth.
    #[inline]
    pub fn groups(self, depth: usize) -> impl Iterator<Item = Group> {
        let group_words = self.group_words(depth);
        let group_len = group_words * self.word.len();
        (0..depth).step_by(group_len).enumerate().map(move |(index, first)| {
            let terms = first..depth.min(first + group_len);
            let words = terms.len().div_ceil(self.word.len());
            Group { terms, words, first_row: index * (WEIGHTS + group_words) }
        })
    }

    /// The rows that a panel stores.
    pub fn panel_rows(self, depth: usize) -> usize {
        let words = depth.div_ceil(self.word.len());
        words + WEIGHTS * words.div_ceil(self.group_words(depth))
    }

    /// Encodes a panel of finite `f32` weights that is `width` columns wide.
    pub fn encode(self, floats: &[f32], width: usize, panel: &mut [i32]) {
        for group in self.groups(floats.len() / width) {
            let weights = &floats[group.terms.start * width..group.terms.end * width];
            let slab = &mut panel[group.first_row * width..][..(WEIGHTS + group.words) * width];
            let factors = match self.rounding {
                Rounding::Dynamic => int16_factors(weights, width, self.word),
                Rounding::Fixed(_) => [1.0; MAX_PANEL_WIDTH],
            };
            self.encode_slab(weights, &factors[..width], slab);
        }
    }

    /// Stores `round(weight * factor)` for each weight of a group, given each column's factor.
    fn encode_slab(self, weights: &[f32], factors: &[f32], slab: &mut [i32]) {
        let width = factors.len();
        let bits = 32 / self.word.len();
        let mask = (1 << bits) - 1;
        let offset = self.word.offset();

        slab.fill(0);
        let (header, words) = slab.split_at_mut(WEIGHTS * width);
        let (scales, first_sums) = header.split_at_mut(FIRST_SUMS * width);
        for (scale, factor) in scales.iter_mut().zip(factors) {
            *scale = if *factor == 0.0 { 0 } else { factor.recip().to_bits() as i32 };
        }
        for (term, row) in weights.chunks_exact(width).enumerate() {
            let words = &mut words[term / self.word.len() * width..][..width];
            let shift = term % self.word.len() * bits;
            for column in 0..width {
                let step = nearest_integer(row[column] * factors[column]);
                words[column] |= (step & mask) << shift;
                first_sums[column] -= offset * step;
            }
        }
        if self.word.is_crossed() {
            crossing::cancel_excess(words, first_sums);
        }
    }

    /// The integer that a word holds at a position.
    pub fn weight_in(self, word: i32, position: usize) -> i32 {
        let bits = 32 / self.word.len();
        word << (32 - bits - position * bits) >> (32 - bits)
    }
}

/// The largest factor for each column that keeps its elements within the word, and its norm within [`WEIGHTS_NORM`].
fn int16_factors(weights: &[f32], width: usize, word: Word) -> [f32; MAX_PANEL_WIDTH] {
    let limit = if word.is_crossed() { crossing::LARGEST } else { f32::from(i16::MAX) };
    let mut largest = [0.0_f32; MAX_PANEL_WIDTH];
    let mut squares = [0.0_f64; MAX_PANEL_WIDTH];
    for row in weights.chunks_exact(width) {
        for ((weight, largest), squares) in row.iter().zip(&mut largest).zip(&mut squares) {
            *largest = if weight.abs() > *largest { weight.abs() } else { *largest };
            *squares += f64::from(*weight) * f64::from(*weight);
        }
    }
    std::array::from_fn(|column| {
        if largest[column] < NEGLIGIBLE {
            return 0.0;
        }
        let by_element = limit / largest[column];
        let by_norm = WEIGHTS_NORM / squares[column].sqrt() as f32;
        by_element.min(by_norm)
    })
}

/// Rounds a number of less than 22 bits. Unlike `f32::round`, it is vectorised for every processor.
#[inline]
fn nearest_integer(value: f32) -> i32 {
    // Floats of this size are one apart, so the sum has the integer in its lowest bits.
    const SHIFTER: f32 = (3 << 22) as f32;
    ((value + SHIFTER).to_bits() as i32).wrapping_sub(SHIFTER.to_bits() as i32)
}
