//! The layers of neural networks: products, convolution, pooling, normalisation and resizing.

pub(super) mod conv;
mod embedding;
mod interpolate;
mod matmul;
mod normalize;
mod pool;
mod quantize;
pub(super) mod resample;
pub(super) mod window;

pub use conv::{Conv2d, Conv2dTranspose};
pub use embedding::Embedding;
pub use interpolate::{Interpolate, Sampling};
pub use matmul::MatMul;
pub use normalize::{BatchNorm, LayerNorm, Softmax};
pub use pool::{Pool2d, PoolPeaks, PoolRegion, Pooling};
pub use quantize::Quantize;
pub use resample::{DeformedPatches, Filter, GridSample, Resample};
pub(crate) use window::WindowAxis;
pub use window::{Padding, Window};
#[cfg(feature = "cuda")]
pub(crate) use {matmul::Products, pool::Regions};
