//! Which workers are reserved. A caller takes or returns up to 64 of them with one atomic operation.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The most workers in a pool, for all its callers together.
pub(super) const MAX_WORKERS: usize = 512;
const WORD_BITS: usize = u64::BITS as usize;
const WORDS: usize = MAX_WORKERS / WORD_BITS;

thread_local! {
    /// The workers that have helped this thread and that no other caller has been seen to use since. Their caches
    /// hold this caller's data.
    static PREFERRED: Cell<WorkerSet> = const { Cell::new(WorkerSet::NONE) };
}

/// A set of worker indices, with a bit for each.
#[derive(Clone, Copy)]
pub(super) struct WorkerSet {
    words: [u64; WORDS],
}

impl WorkerSet {
    const NONE: Self = Self { words: [0; WORDS] };
    const ALL: Self = Self { words: [u64::MAX; WORDS] };

    /// The indices, in rising order.
    pub fn indices(&self) -> impl Iterator<Item = usize> {
        self.words.iter().enumerate().flat_map(|(word, &bits)| {
            let end = (u64::BITS - bits.leading_zeros()) as usize;
            (0..end).filter(move |bit| bits & (1 << bit) != 0).map(move |bit| word * WORD_BITS + bit)
        })
    }
}

/// The set of reserved workers.
#[derive(Default)]
pub(super) struct Roster {
    words: [AtomicU64; WORDS],
}

impl Roster {
    /// Reserves up to `wanted` workers: first those that the calling thread prefers, and then the lowest idle ones.
    pub fn reserve(&self, wanted: usize) -> WorkerSet {
        let mut reserved = WorkerSet::NONE;
        let missing = self.reserve_among(&PREFERRED.get(), wanted, &mut reserved);
        if missing > 0 {
            self.reserve_among(&WorkerSet::ALL, missing, &mut reserved);
            // Preferred workers that were taken are forgotten, so two callers settle on teams that do not overlap.
            PREFERRED.set(reserved);
        }
        reserved
    }

    /// Adds up to `wanted` idle candidates to `reserved`, and returns how many are still missing.
    fn reserve_among(&self, candidates: &WorkerSet, mut wanted: usize, reserved: &mut WorkerSet) -> usize {
        for (index, word) in self.words.iter().enumerate() {
            while wanted > 0 {
                let picked = lowest_bits(candidates.words[index] & !word.load(Relaxed), wanted);
                if picked == 0 {
                    break;
                }
                // Another caller may have set some of these bits since they were read.
                let won = picked & !word.fetch_or(picked, Acquire);
                reserved.words[index] |= won;
                wanted -= won.count_ones() as usize;
            }
        }
        wanted
    }

    /// Makes reserved workers available again.
    pub fn release(&self, reserved: &WorkerSet) {
        for (word, &bits) in self.words.iter().zip(&reserved.words) {
            if bits != 0 {
                word.fetch_and(!bits, Release);
            }
        }
    }
}

/// The lowest `count` of the bits that are set, or all of them if there are fewer.
fn lowest_bits(bits: u64, count: usize) -> u64 {
    let mut higher = bits;
    for _ in 0..count.min(bits.count_ones() as usize) {
        higher &= higher - 1; // This clears the lowest bit that is set.
    }
    bits ^ higher
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_gets_its_own_workers_back() {
        let roster = Roster::default();
        let other = std::thread::scope(|scope| scope.spawn(|| roster.reserve(60)).join().unwrap());
        let own = roster.reserve(10);
        assert!(other.indices().eq(0..60) && own.indices().eq(60..70));
        roster.release(&other);
        roster.release(&own);
        for wanted in [10, 3, 10] {
            let again = roster.reserve(wanted);
            assert!(again.indices().eq(60..60 + wanted));
            roster.release(&again);
        }
    }

    #[test]
    fn a_full_roster_gives_what_it_has() {
        let roster = Roster::default();
        roster.reserve(MAX_WORKERS - 2);
        assert_eq!(roster.reserve(5).indices().count(), 2);
        assert_eq!(roster.reserve(5).indices().count(), 0);
    }
}
