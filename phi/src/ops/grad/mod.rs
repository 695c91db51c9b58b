//! The gradients that other operators cannot express.
//!
//! Each takes the forward operands that it needs, and then the gradient of the forward result.

mod gradient;

pub use gradient::{ConvGrad, Convolution, Derivative, EmbeddingGrad, PoolGrad, SumTo, Targets};
