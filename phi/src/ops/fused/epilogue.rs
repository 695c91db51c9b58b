//! The elementwise steps that a convolution or a matrix product applies to its sums.

use std::fmt;

use crate::ops::{Scale, Unary};

/// `affine(activation(product + bias + residual))`, where each step may be absent.
///
/// The bias and the residual follow the two operands of the product, in that order.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// Whether there is a bias: one value per channel.
    pub bias: bool,
    /// Whether there is a residual. It broadcasts with the product, since loading cannot prove them alike.
    pub residual: bool,
    /// The activation, which must be [fusable](Unary::is_fusable).
    pub activation: Option<Unary>,
    /// The factor and the addend that are applied last.
    pub affine: Option<Scale>,
}

impl Epilogue {
    /// Whether it does nothing beyond adding a bias.
    pub fn is_bias_only(&self) -> bool {
        *self == Self { bias: self.bias, ..Self::default() }
    }

    /// The bias among an operator's operands.
    pub fn bias_in<T: Copy>(&self, inputs: &[T]) -> Option<T> {
        if self.bias { Some(inputs[2]) } else { None }
    }

    /// The residual among an operator's operands.
    pub fn residual_in<T: Copy>(&self, inputs: &[T]) -> Option<T> {
        if self.residual { Some(inputs[2 + usize::from(self.bias)]) } else { None }
    }
}

/// Lists only the steps that are present, as in `[Bias, Relu]`.
impl fmt::Debug for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut steps = f.debug_list();
        if self.bias {
            steps.entry(&format_args!("Bias"));
        }
        if self.residual {
            steps.entry(&format_args!("Residual"));
        }
        steps.entries(self.activation).entries(self.affine).finish()
    }
}
