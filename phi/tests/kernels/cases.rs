//! The operands and attributes that tests draw from, and how results are compared.

use std::cell::Cell;
use std::fmt::Arguments;
use std::ops::Range;

use phi::DenseTensor;
use phi::ops::{Epilogue, Op, Padding, Scale, Unary, Window};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestCaseResult};

thread_local! {
    /// The state of the generator behind [`noise`]. Each test has a thread, and so a sequence, of its own.
    static NOISE_STATE: Cell<u64> = const { Cell::new(0) };
}

/// The settings of a property test that draws the same cases in every run. `OARLOCK_TEST_CASES` overrides their number.
pub fn seeded(cases: u32) -> Config {
    NOISE_STATE.set(0);
    let cases = std::env::var("OARLOCK_TEST_CASES").map_or(cases, |count| count.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

/// The functions that an epilogue can apply.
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

/// The next 32 bits of a linear congruential generator. Its high bits are the ones that look random.
pub fn random_bits() -> u32 {
    let state =
        NOISE_STATE.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    NOISE_STATE.set(state);
    (state >> 32) as u32
}

/// A `float32` tensor of values between `-size` and `size`. No two calls give related values.
pub fn noise(dims: &[usize], size: f32) -> DenseTensor {
    let mut tensor = DenseTensor::zeros(phi::DType::F32, dims).unwrap();
    for element in tensor.data_mut::<f32>().unwrap() {
        // 24 bits convert exactly, and give a number from 0 up to 2.
        let up_to_two = (random_bits() >> 8) as f32 / (1 << 23) as f32;
        *element = (up_to_two - 1.0) * size;
    }
    tensor
}

/// Replaces about one element in `rarity` by NaN, an infinity or a zero.
pub fn with_special_values(mut tensor: DenseTensor, rarity: u32) -> DenseTensor {
    const SPECIAL: [f32; 5] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0];
    for element in tensor.data_mut::<f32>().unwrap() {
        if random_bits().is_multiple_of(rarity) {
            *element = SPECIAL[random_bits() as usize % SPECIAL.len()];
        }
    }
    tensor
}

prop_compose! {
    /// Any combination of the steps that can follow a product.
    pub fn epilogue()(
        bias: bool,
        residual: bool,
        activation in prop::option::of(select(ACTIVATIONS)),
        scale in select(&[None, None, Some(-1.5), Some(0.75)]),
    ) -> Epilogue {
        Epilogue { bias, residual, activation, affine: scale.map(|scale| Scale { scale, bias: 0.25 }) }
    }
}

prop_compose! {
    /// A window. Half of them are of the two kinds that models mostly have, and that kernels treat specially.
    pub fn window()(
        stride in [1..3_u32, 1..4],
        dilation in select(&[[1, 1], [1, 1], [1, 1], [2, 3]]),
        sides in [[0..3_u32, 0..3], [0..3, 0..3]],
        kind in 0..4,
    ) -> Window {
        match kind {
            0 => Window { stride, dilation: [1; 2], padding: Padding::Same },
            1 => Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Explicit([[sides[0][0]; 2]; 2]) },
            _ => Window { stride, dilation, padding: Padding::Explicit(sides) },
        }
    }
}

/// The height and width of a filter.
pub fn filter_size() -> impl Strategy<Value = [usize; 2]> {
    select(&[[1, 1], [3, 3], [3, 3], [5, 5], [2, 2], [1, 3], [4, 1]])
}

/// Extents that lie on both sides of the widths of vectors.
pub fn dims(rank: Range<usize>) -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(select(&[1, 2, 3, 8, 17, 33]), rank)
}

/// The operands of a product, with those that its epilogue needs.
///
/// `plain` is the product without an epilogue. `depth` is the number of terms in a sum, by which the weights are
/// scaled so that the results are of the order of 1.
pub fn product_operands(
    plain: &dyn Op,
    epilogue: Epilogue,
    x: &[usize],
    weights: &[usize],
    depth: usize,
) -> Result<Vec<DenseTensor>, TestCaseError> {
    let mut inputs = vec![noise(x, 1.0), noise(weights, 2.0 / (depth as f32).sqrt())];
    let Ok(results) = plain.allocate_results(&[&inputs[0], &inputs[1]]) else {
        return Err(TestCaseError::reject("no window fits"));
    };
    let dims = results[0].dims();
    if epilogue.bias {
        let channel_axis = plain.layout().map_or(dims.len() - 1, |layout| layout.channel_axis(4));
        inputs.push(noise(&[dims[channel_axis]], 1.0));
    }
    if epilogue.residual {
        inputs.push(noise(dims, 1.0));
    }
    Ok(inputs)
}

/// How far an element may be from the reference: by the larger of a share of its size, and a fixed amount.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    pub relative: f32,
    pub absolute: f32,
}

impl Tolerance {
    /// For a sum of terms of the order of 1. Its error is that of the terms, however small the sum comes out.
    pub const fn of_sum(tolerance: f32) -> Self {
        Self { relative: tolerance, absolute: tolerance }
    }

    /// Checks each element. Infinities must match exactly, and NaN matches only NaN.
    pub fn check(self, got: &[f32], want: &[f32], what: Arguments) -> TestCaseResult {
        prop_assert_eq!(got.len(), want.len(), "{}: the number of elements", what);
        for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
            let is_same = got == want || (got.is_nan() && want.is_nan());
            let bound = (self.relative * want.abs()).max(self.absolute);
            let is_close = want.is_finite() && (got - want).abs() <= bound;
            prop_assert!(is_same || is_close, "{what}: {got:e} for {want:e} at {index}");
        }
        Ok(())
    }
}

#[test]
fn operands_of_one_shape_are_unrelated() {
    let first = noise(&[1000], 1.0);
    let second = noise(&[1000], 1.0);
    let pairs = first.data::<f32>().unwrap().iter().zip(second.data::<f32>().unwrap());
    // The sum would be about 333 for equal operands, and has a deviation of about 10 for independent ones.
    assert!(pairs.map(|(a, b)| a * b).sum::<f32>().abs() < 50.0);
}
