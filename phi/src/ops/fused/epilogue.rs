//! The elementwise steps that a product can take over.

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
    /// Must be [fusable](Unary::is_fusable).
    pub activation: Option<Unary>,
    #[allow(missing_docs)]
    pub affine: Option<Scale>,
}

impl Epilogue {
    /// Whether it does nothing beyond adding a bias.
    pub fn is_bias_only(&self) -> bool {
        *self == Self { bias: self.bias, ..Self::default() }
    }

    /// The bias among an operator's operands.
    pub fn bias_in<T: Copy>(&self, inputs: &[T]) -> Option<T> {
        self.bias.then(|| inputs[2])
    }

    /// The residual among an operator's operands.
    pub fn residual_in<T: Copy>(&self, inputs: &[T]) -> Option<T> {
        self.residual.then(|| inputs[2 + usize::from(self.bias)])
    }
}

impl fmt::Debug for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operands = [(self.bias, "Bias"), (self.residual, "Residual")];
        let mut steps = f.debug_list();
        for (_, name) in operands.into_iter().filter(|operand| operand.0) {
            steps.entry(&format_args!("{name}"));
        }
        steps.entries(self.activation).entries(self.affine).finish()
    }
}
