//! The gradients that other operators cannot express.
//!
//! Each takes the forward operands that it needs, and then the gradient of the forward result.

mod derivative;
mod layers;
mod targets;

pub use derivative::Derivative;
pub use layers::{ConvGrad, Convolution, EmbeddingGrad, PoolGrad, SumTo};
pub use targets::Targets;
