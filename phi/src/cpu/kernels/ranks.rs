//! Ordering floats by plain integers, which sort several times faster than pairs of a value and a position.

/// A number that orders elements by value, and equal ones by position. NaN counts as the largest value.
#[inline]
pub(super) fn rank(value: f32, position: u32, is_descending: bool) -> u64 {
    // Adding zero makes both zeros alike. Negative floats are ordered against their bits.
    let bits = (value + 0.0).to_bits();
    let ascending = if value.is_nan() {
        u32::MAX
    } else if bits >> 31 == 0 {
        bits | 1 << 31
    } else {
        !bits
    };
    let order = if is_descending { !ascending } else { ascending };
    u64::from(order) << 32 | u64::from(position)
}

/// The positions in the lowest `count` ranks, in order.
pub(super) fn first_positions(ranks: &mut [u64], count: usize) -> impl Iterator<Item = u32> {
    let count = count.min(ranks.len());
    if count < ranks.len() {
        ranks.select_nth_unstable(count);
    }
    ranks[..count].sort_unstable();
    ranks[..count].iter().map(|&rank| rank as u32)
}
