//! Fourier transforms along any axis.

use phi::ops::{Fourier, Pairs, evaluate};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, SUM};
use crate::cases::{noise, seeded};

/// A transform along the middle axis. It is normalised so that its results are of the order of 1.
fn transform([outer, len, inner]: [usize; 3], is_forward: bool) -> phi::Result<Case> {
    let z = evaluate(&Pairs::Join, &[&noise(&[outer, len, inner, 2], 1.0)])?;
    Ok(Case::new(Fourier { axis: 1, is_forward, normalisation: 0.5 }, [z]))
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn transforms(outer in 1..20_usize, len in 1..70_usize, inner in select(&[1, 1, 2, 17]), is_forward: bool) {
        transform([outer, len, inner], is_forward)?.agrees_within(SUM)?;
    }
}

#[test]
fn long_transforms() -> TestCaseResult {
    for len in [199, 211, 400, 2048] {
        transform([3, len, 1], true)?.agrees_within(SUM)?;
    }
    transform([5, 128, 70], true)?.divides_between(4)
}

#[test]
fn pairs_keep_their_bits() -> TestCaseResult {
    Case::new(Pairs::Join, [noise(&[300, 70, 2], 1.0)]).agrees_exactly()
}
