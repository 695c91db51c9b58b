//! The lower phase: from a graph with labels to a list of steps, each with a prepared kernel.
//!
//! Three passes first make the graph say all that a call will do: they settle what the accelerator can take, insert
//! the copies between the sides, and order the launches. No extent is known here.

mod builder;
mod control;
mod legalise;
mod order;
mod program;
mod source;
mod transfers;

pub(crate) use builder::lower;
pub(crate) use legalise::legalise;
pub(crate) use order::order_launches;
pub(crate) use program::{Block, HOST, LoweredProgram, Operand, Queue, Slot, Step};
pub(crate) use source::SourceGraph;
pub(crate) use transfers::insert_transfers;
