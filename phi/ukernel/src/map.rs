//! Functions of one element.

use crate::simd::{Bundle, Routine, Vector, for_each_vector};
use crate::{Isa, Quantiser, math};

/// The scale and the shift that leave a value as it is. A shift of -0.0 changes nothing, not even the sign of a zero.
pub(crate) const NO_AFFINE: [f32; 2] = [1.0, -0.0];

/// A function of one element that has a vector form.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `x`, limited to a range. ReLU is the range from zero to infinity.
    Clamp {
        /// The lower limit.
        min: f32,
        /// The upper limit.
        max: f32,
    },
    /// `x` if it is not negative, and else `slope * x`.
    LeakyRelu {
        /// The slope below zero.
        slope: f32,
    },
    /// `slope * x + offset`, limited to the range from 0 to 1.
    HardSigmoid {
        /// The slope between the limits.
        slope: f32,
        /// The value at zero.
        offset: f32,
    },
    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`.
    HardSwish,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x * sigmoid(x)`.
    Swish,
    /// The hyperbolic tangent.
    Tanh,
    /// `x * P(N(0, 1) < x)`.
    Gelu,
    /// The approximation of GELU by `tanh`.
    GeluTanh,
    /// The exponential function.
    Exp,
    /// The absolute value.
    Abs,
    /// The square root.
    Sqrt,
    /// The step that a quantiser rounds `x` to, times the size of a step.
    Quantise {
        /// How `x` is rounded. Its limits must be within 22 bits.
        quantiser: Quantiser,
        /// What one step is in the result.
        step: f32,
    },
}

/// Computes `out = scale * activation(source) + shift`, where `affine` is `[scale, shift]`. Without a source it
/// works in place.
pub fn map(
    isa: Isa,
    activation: Activation,
    affine: Option<[f32; 2]>,
    source: Option<&[f32]>,
    out: &mut [f32],
) {
    assert!(source.is_none_or(|source| source.len() == out.len()));
    let target = out.as_mut_ptr();
    let source = source.map_or(target.cast_const(), <[f32]>::as_ptr);
    let routine = Map { activation, affine, source, target, rows: 1, columns: out.len(), stride: 0 };
    // SAFETY: the source and the target both have `out.len()` elements.
    unsafe { isa.enter(&routine) }
}

/// Applies a function to a matrix. The source and the target have the same layout.
pub(crate) struct Map {
    pub activation: Activation,
    pub affine: Option<[f32; 2]>,
    /// The source may be the target itself, since each vector is read before it is written.
    pub source: *const f32,
    pub target: *mut f32,
    pub rows: usize,
    pub columns: usize,
    pub stride: usize,
}

impl Routine for Map {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let [scale, shift] = self.affine.unwrap_or(NO_AFFINE);
        let Self { source, target, rows, columns, stride, .. } = *self;
        let bundled = columns - columns % Bundle::<V, 2>::LANES;
        // Applies a formula to all rows: in bundles as far as those go, and then in single vectors.
        macro_rules! each {
            ($x:ident => $result:expr) => {
                for row in 0..rows {
                    each_vector!(Bundle<V, 2>, row * stride, bundled, $x => $result);
                    each_vector!(V, row * stride + bundled, columns - bundled, $x => $result);
                }
            };
        }
        // Applies a formula to `$len` elements from `$start` on.
        macro_rules! each_vector {
            ($vector:ty, $start:expr, $len:expr, $x:ident => $result:expr) => {
                for_each_vector::<$vector>(
                    $len,
                    #[inline(always)]
                    // SAFETY: `lanes` stay inside the row.
                    |at, lanes| unsafe {
                        let $x = lanes.load(source.add($start + at));
                        let result = $result.mul_add(Vector::splat(scale), Vector::splat(shift));
                        lanes.store(target.add($start + at), result);
                    },
                )
            };
        }
        match self.activation {
            Activation::Identity => each!(x => x),
            Activation::Clamp { min, max } => each!(x => x.clamp(min, max)),
            Activation::LeakyRelu { slope } => {
                each!(x => x.if_less(Vector::splat(0.0), x * Vector::splat(slope), x))
            }
            Activation::HardSigmoid { slope, offset } => each!(x => math::hard_sigmoid(x, slope, offset)),
            Activation::HardSwish => each!(x => math::scaled_hard_swish(x, 1.0, -0.0)),
            Activation::Sigmoid => each!(x => math::times_sigmoid(Vector::splat(1.0), x)),
            Activation::Swish => each!(x => math::times_sigmoid(x, x)),
            Activation::Tanh => each!(x => math::tanh(x)),
            Activation::Gelu => each!(x => math::gelu(x)),
            Activation::GeluTanh => each!(x => math::gelu_tanh(x)),
            Activation::Exp => each!(x => math::exp(x)),
            Activation::Abs => each!(x => x.abs()),
            Activation::Sqrt => each!(x => x.sqrt()),
            Activation::Quantise { quantiser: Quantiser { factor, min, max, ties_to_even: true }, step } => {
                each!(x => math::round_ties_even((x * Vector::splat(factor)).clamp(min, max)) * Vector::splat(step))
            }
            Activation::Quantise { quantiser: Quantiser { factor, min, max, ties_to_even: false }, step } => {
                each!(x => math::round_ties_away((x * Vector::splat(factor)).clamp(min, max)) * Vector::splat(step))
            }
        }
    }
}
