//! Operators that move or convert elements of any type. Their results must have the reference's very bits.

use phi::ops::{Border, Cast, Concat, Expand, Op, Pad, Sections, Slice, Split, Transpose};
use phi::{DType, DenseTensor};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::Case;
use crate::cases::{dims, noise, random_bits, seeded};

const BORDERS: &[Border] = &[Border::Constant, Border::Reflect, Border::Replicate, Border::Circular];

/// A tensor of random bits, which include NaNs of every kind.
fn random(dtype: DType, dims: &[usize]) -> DenseTensor {
    let mut tensor = DenseTensor::zeros(dtype, dims).unwrap();
    let valid_bits = if dtype == DType::Bool { 1 } else { 0xff };
    for byte in tensor.bytes_mut().unwrap() {
        *byte = (random_bits() >> 24) as u8 & valid_bits;
    }
    tensor
}

fn list(values: &[i64]) -> DenseTensor {
    DenseTensor::from_slice(&[values.len()], values).unwrap()
}

/// The case, unless its operands are invalid or its results all empty. Then no kernel would run.
fn runnable(op: impl Op, inputs: Vec<DenseTensor>) -> Result<Case, TestCaseError> {
    let results = (&op as &dyn Op).allocate_results(&inputs.iter().collect::<Vec<_>>());
    prop_assume!(results.is_ok_and(|results| results.iter().any(|result| result.numel() > 0)));
    Ok(Case::new(op, inputs))
}

/// Slices the leading axes, each by its `[start, end, step]`.
fn slice(x: DenseTensor, bounds: &[[i64; 3]]) -> Result<Case, TestCaseError> {
    let mut inputs = vec![x];
    for field in 0..3 {
        inputs.push(list(&bounds.iter().map(|axis| axis[field]).collect::<Vec<_>>()));
    }
    runnable(Slice { axes: (0..bounds.len() as i64).collect(), dropped: Vec::new() }, inputs)
}

fn pad(x: DenseTensor, border: Border, before: &[i64], after: &[i64]) -> Result<Case, TestCaseError> {
    let constant = random(x.dtype(), &[1]);
    runnable(Pad(border), vec![x, list(before), list(after), constant])
}

/// A concatenation of parts of these lengths along an axis, and the split that undoes it.
fn join_and_split(
    dtype: DType,
    dims: &[usize],
    axis: usize,
    lengths: &[usize],
) -> Result<[Case; 2], TestCaseError> {
    let with_length = |len: usize| {
        let mut dims = dims.to_vec();
        dims[axis] = len;
        random(dtype, &dims)
    };
    let parts = lengths.iter().map(|&len| with_length(len)).collect();
    let whole = with_length(lengths.iter().sum());
    let sections = Sections::Sized(lengths.iter().copied().map(Some).collect());
    let axis = axis as i64;
    Ok([runnable(Concat { axis }, parts)?, runnable(Split { axis, sections }, vec![whole])?])
}

/// The `[start, end, step]` of a slice that is seldom empty.
fn bounds() -> impl Strategy<Value = [i64; 3]> {
    prop_oneof![[0..2_i64, 2..40, 1..4], [-2..0_i64, -40..-2, -3..0], Just([0, i64::MAX, 1])]
}

/// The positions to add on one side of each axis. Half of the sides stay as they are.
fn sides() -> impl Strategy<Value = Vec<i64>> {
    vec(select(&[0, 0, 0, 0, 0, 1, 2, 5, -1, -2]), 4)
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn transposing(dtype in select(DType::ALL), dims in dims(3..4), order in Just(vec![0, 1, 2]).prop_shuffle()) {
        Case::new(Transpose(order.clone()), [random(dtype, &dims)]).agrees_exactly()?;
        Case::new(Transpose(order), [random(DType::F32, &dims)]).agrees_exactly()?;
    }

    #[test]
    fn slicing(dtype in select(DType::ALL), dims in dims(3..4), bounds in vec(bounds(), 0..4)) {
        slice(random(dtype, &dims), &bounds)?.agrees_exactly()?;
    }

    #[test]
    fn expanding(dtype in select(DType::ALL), dims in dims(0..4), is_kept: [bool; 3]) {
        let own: Vec<_> = dims.iter().zip(is_kept).map(|(&extent, is_kept)| if is_kept { extent } else { 1 }).collect();
        let wanted: Vec<_> = [2].iter().chain(&dims).map(|&extent| extent as i64).collect();
        Case::new(Expand, [random(dtype, &own), list(&wanted)]).agrees_exactly()?;
    }

    #[test]
    fn padding(
        dtype in select(DType::ALL),
        dims in vec(select(&[0, 1, 2, 3, 3, 6, 6, 7, 7, 9]), 0..5),
        border in select(BORDERS),
        before in sides(),
        after in sides(),
    ) {
        pad(random(dtype, &dims), border, &before[..dims.len()], &after[..dims.len()])?.agrees_exactly()?;
    }

    #[test]
    fn joining_and_splitting(
        dtype in select(DType::ALL),
        dims in dims(3..4),
        axis in 0..3_usize,
        lengths in vec(0..9_usize, 1..11),
    ) {
        for case in join_and_split(dtype, &dims, axis, &lengths)? {
            case.agrees_exactly()?;
        }
    }
}

#[test]
fn casting_between_all_types() -> TestCaseResult {
    for &from in DType::ALL {
        for &to in DType::ALL {
            Case::new(Cast(to), [noise(&[3, 37], 300.0).cast(from)?]).agrees_exactly()?;
        }
    }
    Ok(())
}

/// Checks a case whose tasks start and end in the middle of rows.
fn agrees_and_divides(case: &Case) -> TestCaseResult {
    case.agrees_exactly()?;
    case.divides_between(16)
}

#[test]
fn large_transposes_divide() -> TestCaseResult {
    for order in [[0, 2, 1], [1, 0, 2], [2, 1, 0]] {
        agrees_and_divides(&Case::new(Transpose(order.into()), [random(DType::I32, &[7, 211, 157])]))?;
    }
    agrees_and_divides(&Case::new(Transpose(vec![0, 2, 1]), [random(DType::F32, &[2, 40_001, 3])]))
}

#[test]
fn large_slices_and_expansions_divide() -> TestCaseResult {
    agrees_and_divides(&slice(random(DType::F32, &[250_000]), &[[3, -2, 1]])?)?;
    agrees_and_divides(&slice(
        random(DType::I64, &[3, 301, 403]),
        &[[2, -9, -1], [1, 300, 1], [-1, 0, -3]],
    )?)?;
    agrees_and_divides(&Case::new(Expand, [random(DType::F64, &[3, 1]), list(&[3, 40_001])]))
}

#[test]
fn large_paddings_divide() -> TestCaseResult {
    for &border in BORDERS {
        agrees_and_divides(&pad(random(DType::C128, &[30_001]), border, &[20_000], &[9_000])?)?;
        agrees_and_divides(&pad(
            random(DType::F64, &[2, 9, 7, 601]),
            border,
            &[0, 3, 4, 0],
            &[0, -1, 2, 0],
        )?)?;
    }
    Ok(())
}

#[test]
fn large_joins_and_splits_divide() -> TestCaseResult {
    // Rows of the whole that are longer than a band are cut between tasks, and shorter ones are not.
    for axis in 0..3 {
        for case in join_and_split(DType::F64, &[3, 9, 4_001], axis, &[2, 0, 1, 7])? {
            case.agrees_exactly()?;
        }
    }
    for (dims, axis) in [([1, 20_001], 0), ([20_001, 1], 1)] {
        for case in join_and_split(DType::F32, &dims, axis, &[2, 0, 1, 9])? {
            agrees_and_divides(&case)?;
        }
    }
    Ok(())
}

#[test]
fn large_casts_divide() -> TestCaseResult {
    agrees_and_divides(&Case::new(Cast(DType::F32), [random(DType::U8, &[3, 301, 233])]))?;
    agrees_and_divides(&Case::new(Cast(DType::I16), [noise(&[3, 301, 233], 300.0).cast(DType::F64)?]))
}
