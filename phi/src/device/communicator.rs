//! The interface that a vendor's library of collectives is put behind. They all follow NCCL's.

use std::ffi::c_void;

use super::Handle;
use crate::{DType, Result};

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Their sum.
    Sum,
    /// The largest.
    Max,
    /// The smallest.
    Min,
    /// Their product.
    Product,
    /// Their mean. Integers round towards zero.
    Average,
}

/// The operands that all of a library's calls have. A call ignores the end that it has no use for.
#[derive(Clone, Copy)]
pub struct Message {
    /// The address of the input.
    pub from: *mut c_void,
    /// The address of the output.
    pub to: *mut c_void,
    /// The number of elements in one rank's part.
    pub count: usize,
    /// The element type.
    pub dtype: DType,
    /// The stream that the call is queued on.
    pub stream: Handle,
}

impl Message {
    /// The library's code for the elements, and their count. Those that it has no type for travel as bytes.
    pub fn typed<Code>(&self, code_of: impl Fn(DType) -> Option<Code>, byte: Code) -> (Code, usize) {
        match code_of(self.dtype) {
            Some(code) => (code, self.count),
            None => (byte, self.count * self.dtype.size()),
        }
    }
}

/// One call of a vendor's library.
#[derive(Clone, Copy)]
pub enum Primitive {
    /// Combines the inputs on every rank.
    AllReduce(ReduceOp),
    /// Combines the inputs on this root.
    Reduce(ReduceOp, usize),
    /// Combines the inputs, and gives each rank its share.
    ReduceScatter(ReduceOp),
    /// Joins the inputs on every rank.
    AllGather,
    /// Gives every rank this root's elements. It works in place, at `to`.
    Broadcast(usize),
    /// Sends the input to this rank.
    Send(usize),
    /// Receives the output from this rank.
    Receive(usize),
}

/// A device's own collectives among the ranks of one group.
pub trait Communicator: Send + Sync {
    /// Whether it can combine such elements. If not, the hosts do.
    fn reduces(&self, dtype: DType, op: ReduceOp) -> bool;

    /// Queues one call.
    ///
    /// # Safety
    /// The message's ends must be on the device, hold what the call moves, and outlive the work.
    unsafe fn queue(&self, primitive: Primitive, message: Message) -> Result<()>;

    /// Opens a group of sends and receives, which make progress together.
    fn start_group(&self) -> Result<()>;

    /// Closes the group, and queues it.
    fn end_group(&self) -> Result<()>;
}
