//! Operands and attributes to draw from.

use phi::DenseTensor;
use phi::ops::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestCaseResult};

pub fn seeded(cases: u32) -> Config {
    let cases = std::env::var("OARLOCK_TEST_CASES").map_or(cases, |count| count.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

pub const ACTIVATIONS: &[Unary] = &[
    Unary::Relu,
    Unary::Clip { min: -0.5, max: 2.0 },
    Unary::LeakyRelu { slope: 0.1 },
    Unary::HardSigmoid { slope: 0.2, offset: 0.5 },
    Unary::HardSwish,
    Unary::Sigmoid,
    Unary::Swish,
    Unary::Tanh,
    Unary::Gelu,
    Unary::GeluTanh,
    Unary::Abs,
];

pub fn noise(dims: &[usize], size: f32) -> DenseTensor {
    let mut state =
        dims.iter().fold(1_u32, |state, &extent| state.wrapping_mul(31).wrapping_add(extent as u32));
    let mut next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        ((state >> 8) as f32 / (1 << 23) as f32 - 1.0) * size
    };
    DenseTensor::from_slice(dims, &(0..dims.iter().product()).map(|_| next()).collect::<Vec<f32>>()).unwrap()
}

prop_compose! {
    pub fn epilogue()(bias: bool, residual: bool, activation in prop::option::of(select(ACTIVATIONS)), affine in select(&[None, None, Some(-1.5), Some(0.75)])) -> Epilogue {
        Epilogue { bias, residual, activation, affine: affine.map(|scale| Scale { scale, bias: 0.25 }) }
    }
}

prop_compose! {
    pub fn window()(stride in [1..3_u32, 1..4], dilation in select(&[[1, 1], [1, 1], [1, 1], [2, 3]]), sides in [[0..3_u32, 0..3], [0..3, 0..3]], kind in 0..4) -> Window {
        match kind {
            0 => Window { stride, dilation: [1; 2], padding: Padding::Same },
            1 => Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit([[sides[0][0]; 2]; 2]) },
            _ => Window { stride, dilation, padding: Padding::Explicit(sides) },
        }
    }
}

pub fn filter_size() -> impl Strategy<Value = [usize; 2]> {
    select(&[[1, 1], [3, 3], [3, 3], [5, 5], [2, 2], [1, 3], [4, 1]])
}

pub fn dims(rank: std::ops::Range<usize>) -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(select(&[1, 2, 3, 8, 17, 33]), rank)
}

/// The operands of a product, with those that its epilogue needs.
pub fn product_operands(
    plain: &dyn Op,
    epilogue: Epilogue,
    x: &[usize],
    weights: &[usize],
    depth: usize,
) -> Result<Vec<DenseTensor>, TestCaseError> {
    let mut inputs = vec![noise(x, 1.0), noise(weights, 2.0 / (depth as f32).sqrt())];
    let Ok(result) = plain.allocate_results(&[&inputs[0], &inputs[1]]) else {
        return Err(TestCaseError::reject("no window fits"));
    };
    let dims = result[0].dims();
    let channel_axis = plain.layout().map_or(dims.len() - 1, |layout| layout.channel_axis(4));
    inputs.extend(epilogue.bias.then(|| noise(&[dims[channel_axis]], 1.0)));
    inputs.extend(epilogue.residual.then(|| noise(dims, 1.0)));
    Ok(inputs)
}

pub fn assert_close(got: &[f32], want: &[f32], tolerance: f32, what: std::fmt::Arguments) -> TestCaseResult {
    for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
        let is_close = (got - want).abs() <= tolerance * want.abs().max(1.0);
        prop_assert!(
            got == want || is_close || (got.is_nan() && want.is_nan()),
            "{what}: {got} for {want} at {index}"
        );
    }
    Ok(())
}
