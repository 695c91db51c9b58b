//! Functions of one and of two elements.

use phi::DenseTensor;
use phi::ops::{Binary, Scale, Unary};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;

use super::check::Case;
use crate::cases::{ACTIVATIONS, Tolerance, dims, noise, seeded};

const ARITHMETIC: &[Binary] =
    &[Binary::Add, Binary::Subtract, Binary::Multiply, Binary::Divide, Binary::Maximum, Binary::Minimum];

/// Eight units in the last place, however small the result. Only one near the denormal range may become 0:
/// `swish` gets there at about 3e-37, where the exponential in its denominator overflows.
const EIGHT_ULPS: Tolerance = Tolerance { relative: 8.0 * f32::EPSILON, absolute: 3e-37 };
/// The same for results of the order of 1, but absolute for smaller ones.
const EIGHT_ULPS_OF_ONE: Tolerance = Tolerance::of_sum(8.0 * f32::EPSILON);

/// Random elements that broadcast to `dims` along each axis that is not `kept`.
fn broadcast_operand(dims: &[usize], kept: [bool; 3], size: f32) -> DenseTensor {
    let own: Vec<_> =
        dims.iter().zip(kept).map(|(&extent, is_kept)| if is_kept { extent } else { 1 }).collect();
    noise(&own, size)
}

proptest! {
    #![proptest_config(seeded(64))]

    /// These are correctly rounded, so they have one right answer.
    #[test]
    fn broadcasting(dims in dims(0..4), kept: [[bool; 3]; 2], op in select(ARITHMETIC)) {
        Case::new(op, [broadcast_operand(&dims, kept[0], 1.0), broadcast_operand(&dims, kept[1], 3.0)]).agrees_exactly()?;
    }

    #[test]
    fn one_tensor_as_both_operands(dims in dims(0..4), op in select(ARITHMETIC)) {
        let x = noise(&dims, 3.0);
        Case::new(op, [x.clone(), x]).agrees_exactly()?;
    }
}

/// Values at close steps where the functions bend, at every order of magnitude, and at the ends of `exp`'s range.
fn sample_points() -> Vec<f32> {
    let mut points: Vec<_> = (-4000..4000).map(|step| step as f32 / 200.0).collect();
    points.extend((-104..=88).map(|whole| whole as f32));
    for power in -38..38 {
        points.extend([10_f32.powi(power), -10_f32.powi(power)]);
    }
    points.push(f32::NAN);
    points
}

fn list(values: &[f32]) -> [DenseTensor; 1] {
    [DenseTensor::from_slice(&[values.len()], values).unwrap()]
}

/// Whether a function's value at `x` is a small difference of numbers of the order of 1, and so has their error.
///
/// The GELUs are `x / 2 * (1 + s)` for an `s` that tends to -1, and the hard functions reach 0 at about -3.
fn cancels(op: Unary, x: f32) -> bool {
    match op {
        Unary::Gelu | Unary::GeluTanh => x < -0.5,
        Unary::HardSwish | Unary::HardSigmoid { .. } => (-3.0..-2.0).contains(&x),
        _ => false,
    }
}

#[test]
fn vector_maths_is_accurate_over_the_whole_range() -> TestCaseResult {
    for &op in ACTIVATIONS.iter().chain(&[Unary::Exp, Unary::Sqrt]) {
        let mut points = sample_points();
        Case::new(op, list(&points)).agrees_within(EIGHT_ULPS_OF_ONE)?;
        points.retain(|&x| !cancels(op, x));
        Case::new(op, list(&points)).agrees_within(EIGHT_ULPS)?;
    }
    Case::new(Scale { scale: 0.5, bias: -3.0 }, list(&sample_points())).agrees_within(EIGHT_ULPS)
}

#[test]
fn large_tensors_divide() -> TestCaseResult {
    let dims = [3, 401, 203];
    Case::new(Unary::Gelu, [noise(&dims, 3.0)]).divides_between(16)?;
    Case::new(Scale { scale: 0.5, bias: -3.0 }, [noise(&dims, 3.0)]).divides_between(16)?;
    for kept in [[true; 3], [true, false, true], [false, true, false], [false; 3]] {
        Case::new(Binary::Subtract, [noise(&dims, 1.0), broadcast_operand(&dims, kept, 1.0)])
            .divides_between(16)?;
    }
    // There are fewer rows than threads.
    let rows = Case::new(Binary::Multiply, [noise(&[3, 50_001], 1.0), noise(&[3, 1], 1.0)]);
    rows.agrees_exactly()?;
    rows.divides_between(16)
}
