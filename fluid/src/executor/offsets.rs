//! Dividing an arena between tensors that come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use phi::memory::ALIGNMENT;
use phi::{Result, bail};

/// Hands out the lowest offset that fits, which keeps the busy part of the arena small and in the cache.
#[derive(Clone, Default)]
pub(super) struct Offsets {
    /// The end of each gap, by its start. No two gaps are adjacent.
    gap_ends: BTreeMap<usize, usize>,
    /// The same gaps by length, so that a search need not pass each one that is too short.
    gaps_by_len: BTreeSet<Gap>,
    end: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Gap {
    len: usize,
    start: usize,
}

impl Offsets {
    /// The size that the arena needs for all blocks so far.
    pub fn high_water(&self) -> usize {
        self.end
    }

    /// The bytes of a new block. None is empty, so no two share an address.
    pub fn reserve(&mut self, bytes: usize) -> Result<Range<usize>> {
        let len = bytes.max(1).next_multiple_of(ALIGNMENT);
        if let Some(start) = self.lowest_gap(len) {
            let gap = self.remove_gap(start);
            self.add_gap(start + len..gap.end);
            return Ok(start..start + len);
        }

        // The arena grows, from the start of the gap at its end if there is one.
        let start = match self.gap_ends.last_key_value() {
            Some((&start, &end)) if end == self.end => self.remove_gap(start).start,
            _ => self.end,
        };
        let Some(end) = start.checked_add(len) else {
            bail!(ResourceExhausted, "the call needs more memory than can be addressed")
        };
        self.end = end;
        Ok(start..end)
    }

    pub fn release(&mut self, block: Range<usize>) {
        let mut gap = block;
        if self.gap_ends.contains_key(&gap.end) {
            gap.end = self.remove_gap(gap.end).end;
        }
        if let Some((&start, &end)) = self.gap_ends.range(..gap.start).next_back()
            && end == gap.start
        {
            gap.start = self.remove_gap(start).start;
        }
        self.add_gap(gap);
    }

    /// The start of the first gap that has at least `len` bytes. Only the first gap of each length is looked at.
    fn lowest_gap(&self, len: usize) -> Option<usize> {
        let first_from = |len| self.gaps_by_len.range(Gap { len, start: 0 }..).next();
        let candidates = std::iter::successors(first_from(len), |gap| first_from(gap.len + 1));
        candidates.map(|gap| gap.start).min()
    }

    fn add_gap(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.gap_ends.insert(gap.start, gap.end);
            self.gaps_by_len.insert(Gap { len: gap.len(), start: gap.start });
        }
    }

    fn remove_gap(&mut self, start: usize) -> Range<usize> {
        let end = self.gap_ends.remove(&start).unwrap_or(start);
        self.gaps_by_len.remove(&Gap { len: end - start, start });
        start..end
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]

        #[test]
        fn live_blocks_never_overlap_and_all_space_comes_back(requests: Vec<(u16, Option<Index>)>) {
            let mut offsets = Offsets::default();
            let mut live = Vec::<Range<usize>>::new();
            for (bytes, victim) in requests {
                let block = offsets.reserve(bytes.into()).unwrap();
                prop_assert!(block.len() >= bytes.into() && block.start % ALIGNMENT == 0);
                prop_assert!(block.end <= offsets.high_water());
                prop_assert!(live.iter().all(|other| other.end <= block.start || block.end <= other.start));
                live.push(block);
                if let Some(victim) = victim {
                    offsets.release(live.swap_remove(victim.index(live.len())));
                }
            }
            for block in live {
                offsets.release(block);
            }
            prop_assert_eq!(offsets.reserve(offsets.high_water()).unwrap().start, 0);
        }
    }

    #[test]
    fn the_lowest_gap_that_fits_is_taken_however_many_are_too_short() {
        const COUNT: usize = 100_000;
        let mut offsets = Offsets::default();
        let blocks: Vec<_> = (0..2 * COUNT).map(|_| offsets.reserve(ALIGNMENT).unwrap()).collect();
        for block in blocks.iter().step_by(2) {
            offsets.release(block.clone());
        }
        for _ in 0..COUNT {
            assert!(offsets.reserve(2 * ALIGNMENT).unwrap().start >= 2 * COUNT * ALIGNMENT);
        }
        offsets.release(blocks[1].clone());
        assert_eq!(offsets.reserve(ALIGNMENT).unwrap().start, 0);
    }
}
