//! Operators that only move elements.

use phi::ops::{Concat, Transpose};
use proptest::prelude::*;

use super::check::Case;
use crate::cases::{dims, noise, seeded};

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn transposing(dims in dims(3..4), order in Just(vec![0, 1, 2]).prop_shuffle()) {
        Case::new(Transpose(order), [noise(&dims, 1.0)]).agrees_exactly()?;
    }

    #[test]
    fn concatenating(dims in dims(3..4), axis in 0..3_i64) {
        Case::new(Concat { axis }, [noise(&dims, 1.0), noise(&dims, 2.0)]).agrees_exactly()?;
    }
}
