//! Operators that fold rows: softmax, layer normalisation, sums and means.

use phi::ops::{LayerNorm, Reduce, Reduction, Softmax};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, SUM};
use crate::cases::{Tolerance, dims, noise, seeded};

/// Even a tiny probability must be right in proportion, unless it is so near the denormal range that it becomes 0.
const PROBABILITY: Tolerance = Tolerance { relative: 1e-5, absolute: 1e-37 };

fn softmax(dims: &[usize], size: f32) -> Case {
    Case::new(Softmax { axis: -1, log: false }, [noise(dims, size)])
}

fn layer_norm(dims: &[usize], size: f32) -> Case {
    let row = &dims[dims.len() - 1..];
    let op = LayerNorm { axis: -1, epsilon: 1e-5, scale: true, shift: true };
    Case::new(op, [noise(dims, size), noise(row, 1.0), noise(row, 2.0)])
}

fn mean(dims: &[usize], axes: impl IntoIterator<Item = i64>, keep_dims: bool) -> Case {
    let op = Reduce { reduction: Reduction::Mean, axes: axes.into_iter().collect(), keep_dims };
    Case::new(op, [noise(dims, 1.0)])
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn normalising(mut dims in dims(0..3), row_len in 1..150_usize, size in select(&[1.0, 100.0])) {
        dims.push(row_len);
        softmax(&dims, size).agrees_within(PROBABILITY)?;
        layer_norm(&dims, size).agrees_within(Tolerance::of_sum(1e-4))?;
    }

    #[test]
    fn means(dims in dims(3..4), first_axis in 0..3_i64, keep_dims: bool) {
        mean(&dims, first_axis..(first_axis + 2).min(3), keep_dims).agrees_within(SUM)?;
    }
}

#[test]
fn long_sums_are_made_of_parts() -> TestCaseResult {
    mean(&[2, 700, 50], [1], false).agrees_within(SUM)?;
    mean(&[2, 40_001], [1], false).agrees_within(SUM)
}

#[test]
fn many_rows_divide() -> TestCaseResult {
    softmax(&[7, 101, 333], 5.0).divides_between(16)?;
    layer_norm(&[7, 101, 333], 5.0).divides_between(16)?;
    mean(&[3, 1001, 333], [1], true).divides_between(16)?;
    mean(&[3, 1001, 333], [2], true).divides_between(16)?;
    mean(&[3, 1001, 333], 0..3, true).divides_between(16)
}
