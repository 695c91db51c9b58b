//! The rule by which a quantised model rounds a tensor whose scale is known at load.

use crate::ops::identity::{bits, compare_attributes};

/// `round(clamp(factor * x, min, max))`, in `f32` as Paddle computes it. NaN stays NaN.
#[derive(Clone, Copy, Debug)]
pub struct Rounding {
    /// The number of steps in one unit of `x`. It is positive.
    pub factor: f32,
    /// The lowest step, which is a whole number.
    pub min: f32,
    /// The highest step, which is a whole number.
    pub max: f32,
    /// Whether a tie goes to the even step, rather than away from zero.
    pub ties_to_even: bool,
}

compare_attributes!(Rounding: Self { factor as bits, min as bits, max as bits, ties_to_even });

impl Rounding {
    /// The step that a number falls on.
    pub fn eval(self, x: f32) -> f32 {
        let steps = (self.factor * x).clamp(self.min, self.max);
        if self.ties_to_even { steps.round_ties_even() } else { steps.round() }
    }

    /// The same rule for a tensor that has no negative elements, or is to lose them as in a ReLU.
    pub fn without_negatives(self) -> Self {
        Self { min: 0.0, ..self }
    }
}
