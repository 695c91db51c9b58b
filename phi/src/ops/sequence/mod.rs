//! Operators on sequences: recurrent layers, decoding and tensor arrays.

mod arrays;
mod decode;
mod recurrent;
mod rope;

pub use arrays::ArrayOp;
pub use decode::{GatherTree, Viterbi};
pub use recurrent::{Cell, Recurrence};
