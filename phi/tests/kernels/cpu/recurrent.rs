//! Recurrent layers: their states at every step, and their final ones.

use phi::DenseTensor;
use phi::ops::{Cell, Recurrence, Unary};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, INT16, PRODUCT};
use crate::cases::{noise, seeded};

/// A layer with random operands, whose states are `[steps, batch, width]`.
fn layer(op: Recurrence, [steps, batch, width]: [usize; 3], has_lengths: bool) -> phi::Result<Case> {
    let gates = op.cell.gates() * width;
    let x = noise(&[steps, batch, gates], 0.3);
    let weights = noise(&[gates, width], 0.3);
    let bias = noise(&[gates], 0.3);
    let initial_hidden = noise(&[batch, width], 0.3);
    let initial_cell = noise(&[batch, width], 0.3);
    let mut inputs = vec![x, weights, bias, initial_hidden, initial_cell];
    if has_lengths {
        let lengths: Vec<i32> = [3, 0, 5].into_iter().cycle().take(batch).collect();
        inputs.push(DenseTensor::from_slice(&[batch], &lengths)?);
    }
    Ok(Case::new(op, inputs).with_constants(&[1]))
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn recurrence(
        dims in [1..7_usize, 1..4, 1..30],
        reverse: bool,
        has_lengths: bool,
        is_computed: bool,
        cell in select(&[Cell::Lstm, Cell::Gru, Cell::Simple(Unary::Tanh), Cell::Simple(Unary::Relu)]),
    ) {
        let case = layer(Recurrence { cell, reverse }, dims, has_lengths)?;
        case.with_constants(if is_computed { &[] } else { &[1] }).agrees_within(PRODUCT)?;
    }
}

#[test]
fn a_wide_layer_multiplies_in_int16() -> TestCaseResult {
    let case = layer(Recurrence { cell: Cell::Gru, reverse: false }, [5, 3, 40], true)?.in_fast_precision();
    prop_assert_eq!(case.kernel_on_model()?, "gemm_int16");
    case.agrees_within(INT16)
}

#[test]
fn a_large_batch_divides() -> TestCaseResult {
    layer(Recurrence { cell: Cell::Lstm, reverse: true }, [4, 300, 96], true)?.divides_between(2)
}
