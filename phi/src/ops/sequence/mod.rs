//! Operators on sequences: recurrent layers, decoding and tensor arrays.

mod arrays;
mod decode;
mod recurrent;

pub use arrays::{ArrayOp, Assert, Pick};
pub use decode::{GatherTree, Viterbi};
pub use recurrent::{Cell, Recurrence};
