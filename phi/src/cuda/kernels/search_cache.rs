//! Remembers which algorithm a library picked for a problem.
//!
//! A search is slow, and an executor keeps the launches of only a few shapes, apart for each concurrent call. So a
//! kernel keeps the answers itself, and a shape that comes back costs only its descriptors.

use std::collections::VecDeque;

use crate::Result;
use crate::sync::Lock;

/// How many answers one kernel keeps. Each has about a hundred bytes.
const CAPACITY: usize = 128;

/// The latest answers, newest first.
pub(super) struct SearchCache<Question, Answer> {
    entries: Lock<VecDeque<Entry<Question, Answer>>>,
}

struct Entry<Question, Answer> {
    question: Question,
    answer: Answer,
}

impl<Question: PartialEq, Answer: Copy> SearchCache<Question, Answer> {
    pub fn new() -> Self {
        Self { entries: Lock::new(VecDeque::new()) }
    }

    /// The remembered answer, or else that of `search`. Other threads wait meanwhile, so that none repeats it.
    pub fn get_or_search(
        &self,
        question: Question,
        search: impl FnOnce() -> Result<Answer>,
    ) -> Result<Answer> {
        let mut entries = self.entries.lock()?;
        if let Some(entry) = entries.iter().find(|entry| entry.question == question) {
            return Ok(entry.answer);
        }
        let answer = search()?;
        entries.truncate(CAPACITY - 1);
        entries.push_front(Entry { question, answer });
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_searched_again_only_once_it_has_been_pushed_out() {
        let cache = SearchCache::new();
        let is_searched = |question: usize| {
            let mut is_searched = false;
            let search = || {
                is_searched = true;
                Ok(2 * question)
            };
            assert_eq!(cache.get_or_search(question, search).unwrap(), 2 * question);
            is_searched
        };
        assert!((0..CAPACITY).all(is_searched));
        assert!(!(0..CAPACITY).any(is_searched));
        assert!(is_searched(CAPACITY));
        assert!(!is_searched(1));
        assert!(is_searched(0));
    }
}
