//! Matrix products, by constant weights and of two computed operands.

use phi::ops::MatMul;
use phi::{DType, DenseTensor};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, Outcome, PRODUCT, SUM};
use super::convolution::FULL_EPILOGUE;
use crate::cases::{Tolerance, dims, epilogue, noise, seeded};

/// The extents with which a matrix is stored.
fn stored(rows: usize, columns: usize, is_transposed: bool) -> [usize; 2] {
    if is_transposed { [columns, rows] } else { [rows, columns] }
}

/// A fully connected layer with all of an epilogue.
fn linear(rows: usize, depth: usize, columns: usize) -> Result<Case, TestCaseError> {
    let op = |epilogue| MatMul { epilogue, ..MatMul::default() };
    Case::product(op, FULL_EPILOGUE, &[rows, depth], &[depth, columns], depth)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn fully_connected(
        rows in dims(0..3),
        depth in 1..70_usize,
        columns in 1..140_usize,
        is_transposed: bool,
        epilogue in epilogue(),
    ) {
        let op = |epilogue| MatMul { transpose: [false, is_transposed], epilogue };
        let x = [rows, vec![depth]].concat();
        Case::product(op, epilogue, &x, &stored(depth, columns, is_transposed), depth)?.agrees_within(PRODUCT)?;
    }

    #[test]
    fn batched_product(
        [rows, depth, columns] in [1..40_usize, 1..40, 1..70],
        [left_batch, right_batch] in [1..3_usize, 1..4],
        transpose: [bool; 2],
    ) {
        let left = noise(&[[left_batch, 1], stored(rows, depth, transpose[0])].concat(), 1.0);
        let right = noise(&[&[right_batch][..], &stored(depth, columns, transpose[1])].concat(), 1.0);
        Case::new(MatMul { transpose, ..MatMul::default() }, [left, right]).agrees_within(SUM)?;
    }
}

/// The random cases are too small to be cut into slabs and blocks.
#[test]
fn a_product_larger_than_the_caches() -> TestCaseResult {
    linear(13, 2100, 130)?.agrees_within(PRODUCT)
}

#[test]
fn large_products_divide() -> TestCaseResult {
    linear(1001, 130, 70)?.divides_between(2)?;
    linear(5, 400, 4100)?.divides_between(2)?;
    Case::new(MatMul::default(), [noise(&[7, 130, 60], 1.0), noise(&[7, 60, 150], 1.0)]).divides_between(2)
}

#[test]
fn zeros_are_not_skipped_past_what_is_not_finite() -> TestCaseResult {
    for operand in [0, 1] {
        for value in [f32::NAN, f32::INFINITY] {
            let mut inputs = [DenseTensor::zeros(DType::F32, &[4, 128])?, noise(&[128, 192], 1.0)];
            inputs[operand].data_mut()?[77] = value;
            Case::new(MatMul::default(), inputs)
                .with_constants(&[1])
                .agrees_within(Tolerance::of_sum(0.0))?;
        }
    }
    Ok(())
}

#[test]
fn tiny_weights_are_flushed_only_beside_ordinary_ones() -> TestCaseResult {
    const TINY: f32 = 1e-25;
    for (other_weight, want) in [(1.0, 0.0), (TINY, TINY)] {
        let x = DenseTensor::from_slice(&[1, 2], &[1.0_f32, 0.0])?;
        let weights = DenseTensor::from_slice(&[2, 1], &[TINY, other_weight])?;
        for Outcome { isa, results } in
            Case::new(MatMul::default(), [x, weights]).with_constants(&[1]).outcomes()?
        {
            prop_assert_eq!(results[0].data::<f32>()?, [want], "on {}", isa);
        }
    }
    Ok(())
}
