//! What a sweep prefetches while it multiplies.

use std::ops::Range;

use super::operands::Operands;

/// Memory that a sweep prefetches for later work.
#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    pub start: *const f32,
    pub len: usize,
}

/// Chooses what sweep number `index` prefetches. Nothing means the weights, which are cold in the first sweep.
#[inline(always)]
pub(super) fn lookahead(
    operands: &Operands,
    rows: &Range<usize>,
    index: usize,
    sweeps: usize,
) -> Option<Lookahead> {
    let upcoming = operands.epilogue.upcoming;
    if !upcoming.is_empty() {
        let len = upcoming.len() / sweeps;
        return Some(Lookahead { start: upcoming[len * index..].as_ptr(), len });
    }
    if index == 0 {
        return None;
    }
    let rows_in_next_sweep = rows.len().min(operands.out.rows - rows.end);
    Some(Lookahead { start: operands.rows.start(rows.end), len: rows_in_next_sweep * operands.rows.stride })
}
