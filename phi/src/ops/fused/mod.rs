//! Operators that stand for several others. No model file holds them: passes create them.

mod attention;
mod chain;
mod epilogue;
mod epilogue_rules;
mod group_norm;
mod stack;
mod upsampled;

pub use attention::Attention;
pub use chain::Chain;
pub use epilogue::Epilogue;
pub use group_norm::GroupNorm;
pub use stack::{ConvStack, Layer};
pub use upsampled::{Pyramid, UpsampleAdd};
