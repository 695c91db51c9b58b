//! Operators that compute each element of a result from the operands' elements at the same position.

mod binary;
mod compare;
mod function;
mod map;
mod rounding;
mod unary;

pub use binary::Binary;
pub use compare::Compare;
pub use function::Function;
pub use rounding::Rounding;
pub use unary::{Scale, Unary};
