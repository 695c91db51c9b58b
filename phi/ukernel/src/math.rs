//! Transcendental functions on vectors, each within a few units in the last place.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::simd::Vector;

/// Adding 1.5 * 2^23 to a float rounds it to an integer n, and leaves n in the lowest bits. With 126 more, those
/// bits are the exponent field of 2^(n - 1), which stays finite when n is 128.
const ROUND: f32 = 12_582_912.0 + 126.0;

/// Evaluates a polynomial whose coefficients start at the highest power.
#[inline(always)]
fn horner<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for i in 1..N {
        sum = sum.mul_add(x, V::splat(coefficients[i]));
    }
    sum
}

/// Computes `exp(x)` as `2^n * exp(r)`, where `x = n * ln 2 + r` and `r` is small.
///
/// Results near the denormal range become zero, because denormals are many times slower on Intel processors.
#[inline(always)]
pub(crate) fn exp<V: Vector>(x: V) -> V {
    const LOWEST: f32 = -86.0;
    // ln 2 is split in two parts, of which the first is short enough for its product with n to be exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;

    let clamped = x.clamp(LOWEST, 89.0);
    let rounded = clamped.mul_add(V::splat(LOG2_E), V::splat(ROUND));
    let n = rounded - V::splat(ROUND);
    let r = n.mul_add(V::splat(-LN_2_LOW), n.mul_add(V::splat(-LN_2_HIGH), clamped));
    // The Taylor series is doubled, because the exponent field gives 2^(n - 1).
    let twice_exp_r = horner(r, [2.0 / 720.0, 2.0 / 120.0, 2.0 / 24.0, 2.0 / 6.0, 1.0, 2.0, 2.0]);
    x.if_less(V::splat(LOWEST), V::splat(0.0), twice_exp_r * rounded.low_bits_as_exponent())
}

/// Computes `numerator * sigmoid(x)` in one division.
#[inline(always)]
pub(crate) fn times_sigmoid<V: Vector>(numerator: V, x: V) -> V {
    numerator / (V::splat(1.0) + exp(V::splat(0.0) - x))
}

/// Computes `tanh(x)` as `2 * sigmoid(2x) - 1`, or near zero by its series.
#[inline(always)]
pub(crate) fn tanh<V: Vector>(x: V) -> V {
    let far = times_sigmoid(V::splat(2.0), x + x) - V::splat(1.0);
    // That subtraction cancels near zero, where the series converges fast.
    let near = x * horner(x * x, [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0]);
    x.abs().if_less(V::splat(0.3), near, far)
}

/// Computes `x * P(N(0, 1) < x)` to within 2e-7.
///
/// That is `max(x, 0) - |x| * tail`, where `tail` is the normal distribution's probability beyond `|x|`.
#[inline(always)]
pub(crate) fn gelu<V: Vector>(x: V) -> V {
    // Further out, the tail cannot show beside 1.
    const REACH: f32 = 6.0;
    // A minimax fit of the tail's binary logarithm, from 0 to `REACH`.
    const LOG2_TAIL: [f32; 7] = [
        2.503_337_3e-5,
        -6.991_597_5e-4,
        7.853_795e-3,
        -5.307_031_6e-2,
        -0.459_014_05,
        -1.151_128_8,
        -0.999_999_5,
    ];
    // A minimax fit of `2 * 2^f`, for `f` from -1/2 to 1/2.
    const TWICE_POWER: [f32; 6] =
        [2.655_297_4e-3, 1.935_109_3e-2, 0.111_014_27, 0.480_442_4, 1.386_293_9, 2.0];

    let distance = V::splat(REACH).min(x.abs());
    let log2_tail = horner(distance, LOG2_TAIL);
    let rounded = log2_tail + V::splat(ROUND);
    let fraction = log2_tail - (rounded - V::splat(ROUND));
    let twice_power = horner(fraction, TWICE_POWER);
    let factor = distance.if_less(V::splat(REACH), distance, V::splat(0.0)) * rounded.low_bits_as_exponent();
    V::splat(0.0).max(x) - factor * twice_power
}

/// Computes the tanh approximation of GELU, through `1 + tanh(u) = 2 * sigmoid(2u)`.
#[inline(always)]
pub(crate) fn gelu_tanh<V: Vector>(x: V) -> V {
    const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    times_sigmoid(x, x * horner(x * x, [0.044_715 * SLOPE, SLOPE]))
}

/// Computes `slope * x + offset`, limited to the range from 0 to 1.
#[inline(always)]
pub(crate) fn hard_sigmoid<V: Vector>(x: V, slope: f32, offset: f32) -> V {
    x.mul_add(V::splat(slope), V::splat(offset)).clamp(0.0, 1.0)
}

/// Computes `scale * hard_swish(x) + shift` for a positive scale, which goes into the gate.
#[inline(always)]
pub(crate) fn scaled_hard_swish<V: Vector>(x: V, scale: f32, shift: f32) -> V {
    // The gate may lose a NaN, but the other factor keeps it.
    let gate = x.mul_add(V::splat(scale / 6.0), V::splat(scale / 2.0)).saturate(scale);
    x.mul_add(gate, V::splat(shift))
}

/// Rounds a number of less than 22 bits to the nearest integer, or to the even one of two.
#[inline(always)]
pub(crate) fn round_ties_even<V: Vector>(x: V) -> V {
    // Floats of this size are one apart.
    let shifter = V::splat((3 << 22) as f32);
    (x + shifter) - shifter
}

/// Rounds a number of less than 22 bits to the nearest integer, or to the one of two that is further from zero.
#[inline(always)]
pub(crate) fn round_ties_away<V: Vector>(x: V) -> V {
    let even = round_ties_even(x);
    let away = x + x.if_less(V::splat(0.0), V::splat(-0.5), V::splat(0.5));
    (x - even).abs().if_less(V::splat(0.5), even, away)
}
