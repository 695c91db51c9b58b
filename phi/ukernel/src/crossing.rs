//! Winograd's inner product, which trades a multiplication for two additions.
//!
//! For two terms of a sum, `a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1`. The last two products are the
//! *excess*. Each involves one operand alone, so it is summed once for a row or a column, and the sums start from its
//! negative. In integers that is exact, even if a sum wraps around on the way, as long as the additions stay in 16 bits.
//!
//! It pays on a core that has four vector units, of which only two multiply. Words are taken in *triples*: the first
//! two are crossed, and the third is multiplied plainly. That makes two additions and two multiplications, which
//! keep all four units busy and do the work of three multiplications.

/// The words in a triple. Those after a group's last whole triple are multiplied plainly.
pub(crate) const TRIPLE: usize = 3;

/// The largest integer of either operand, so that the sum of two fits 16 bits.
pub(crate) const LARGEST: f32 = (i16::MAX / 2) as f32;

/// With fewer columns, finding a row's excess and its largest element costs more than crossing saves.
const MIN_COLUMNS: usize = 96;
/// With fewer terms, a tile spends too much of its time on its results, and crossed tiles are smaller.
const MIN_DEPTH: usize = 96;

/// Whether crossing speeds up a product of this size, on a core that has the units for it.
pub(crate) fn pays(depth: usize, columns: usize) -> bool {
    depth >= MIN_DEPTH && columns >= MIN_COLUMNS
}

/// Subtracts each column's excess from its first sum, given the rows of a group's words.
pub(crate) fn cancel_excess(words: &[i32], first_sums: &mut [i32]) {
    let width = first_sums.len();
    for triple in words.chunks_exact(TRIPLE * width) {
        let (first, second) = triple.split_at(width);
        for ((sum, &first), &second) in first_sums.iter_mut().zip(first).zip(second) {
            *sum = sum.wrapping_sub(dot(first, second));
        }
    }
}

/// The dot product of two words of 15-bit integers.
#[inline]
pub(crate) fn dot(first: i32, second: i32) -> i32 {
    let low = |word: i32| i32::from(word as i16);
    let high = |word: i32| word >> 16;
    low(first) * low(second) + high(first) * high(second)
}
