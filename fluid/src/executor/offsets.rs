//! Dividing an arena between tensors that come and go.

use std::ops::Range;

use phi::memory::ALIGNMENT;
use phi::{Result, error};

/// Hands out the lowest offset that fits, which keeps the busy part of the arena small and in the cache.
#[derive(Clone, Default)]
pub(super) struct Offsets {
    /// In order, and never adjacent.
    gaps: Vec<Range<usize>>,
    end: usize,
}

impl Offsets {
    pub fn high_water(&self) -> usize {
        self.end
    }

    /// The offset and the size of a new block. None is empty, so no two share an address.
    pub fn reserve(&mut self, bytes: usize) -> Result<(usize, usize)> {
        let bytes = bytes.max(1).next_multiple_of(ALIGNMENT);
        let Some(index) = self.gaps.iter().position(|gap| gap.len() >= bytes) else {
            let start = self.gaps.pop_if(|gap| gap.end == self.end).map_or(self.end, |gap| gap.start);
            let end = start.checked_add(bytes);
            self.end = end.ok_or_else(|| {
                error!(ResourceExhausted, "the call needs more memory than can be addressed")
            })?;
            return Ok((start, bytes));
        };
        let start = self.gaps[index].start;
        self.gaps[index].start += bytes;
        if self.gaps[index].is_empty() {
            self.gaps.remove(index);
        }
        Ok((start, bytes))
    }

    pub fn release(&mut self, offset: usize, bytes: usize) {
        let mut index = self.gaps.partition_point(|gap| gap.start < offset);
        let mut freed = offset..offset + bytes;
        if self.gaps.get(index).is_some_and(|next| next.start == freed.end) {
            freed.end = self.gaps.remove(index).end;
        }
        if index > 0 && self.gaps[index - 1].end == freed.start {
            index -= 1;
            freed.start = self.gaps.remove(index).start;
        }
        self.gaps.insert(index, freed);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]

        #[test]
        fn live_blocks_never_overlap_and_all_space_comes_back(requests: Vec<(u16, Option<prop::sample::Index>)>) {
            let (mut offsets, mut live) = (Offsets::default(), Vec::<(usize, usize)>::new());
            for (bytes, victim) in requests {
                let (start, len) = offsets.reserve(bytes.into()).unwrap();
                prop_assert!(len >= bytes.into() && start % ALIGNMENT == 0 && start + len <= offsets.high_water());
                prop_assert!(live.iter().all(|&(other, size)| other + size <= start || start + len <= other));
                live.push((start, len));
                if let Some(victim) = victim {
                    let (start, len) = live.swap_remove(victim.index(live.len()));
                    offsets.release(start, len);
                }
            }
            live.into_iter().for_each(|(start, len)| offsets.release(start, len));
            prop_assert_eq!(offsets.reserve(offsets.high_water()).unwrap().0, 0);
        }
    }
}
