//! Puts a plugin's collectives behind [`Communicator`].

use std::ptr::null_mut;

use plugin_abi::xccl::{self as abi, RootId, Xccl, reduce_op};

use super::dtype::code_of;
use super::entry::call;
use super::shim::Shim;
use crate::comm::{Communicator, Message, Primitive, ReduceOp};
use crate::device::Handle;
use crate::{DType, Result};

/// The longest communicator id that a plugin may ask for.
const MAX_ID_BYTES: usize = 1 << 16;

/// A plugin's table of collectives.
#[derive(Clone, Copy)]
pub(super) struct Collectives {
    shim: &'static Shim,
    interface: Xccl,
}

impl Collectives {
    /// Gives nothing unless the plugin has every entry that is needed.
    pub fn new(shim: &'static Shim, interface: Xccl) -> Option<Self> {
        let is_whole = interface.xccl_get_unique_id_size.is_some()
            && interface.xccl_get_unique_id.is_some()
            && interface.xccl_comm_init_rank.is_some()
            && interface.xccl_all_reduce.is_some()
            && interface.xccl_broadcast.is_some()
            && interface.xccl_reduce.is_some()
            && interface.xccl_all_gather.is_some()
            && interface.xccl_reduce_scatter.is_some()
            && interface.xccl_send.is_some()
            && interface.xccl_recv.is_some();
        if is_whole { Some(Self { shim, interface }) } else { None }
    }

    /// A new communicator's id, or else zeros for another rank's id to be received into.
    pub fn id(&self, is_new: bool) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the entry writes one size.
        unsafe { call!(self, xccl_get_unique_id_size(&raw mut size)) }?.check()?;
        enforce_le!(size, MAX_ID_BYTES, External, "the plugin's communicator id is too long");
        let mut bytes = vec![0_u8; size];
        if is_new {
            let mut id = RootId { sz: size, data: bytes.as_mut_ptr().cast() };
            // SAFETY: the id has the room that the plugin has just asked for.
            unsafe { call!(self, xccl_get_unique_id(&raw mut id)) }?.check()?;
        }
        Ok(bytes)
    }

    pub fn join(self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
        // The entry's pointer is not to a constant, so it gets a copy.
        let mut bytes = id.to_vec();
        let mut id = RootId { sz: bytes.len(), data: bytes.as_mut_ptr().cast() };
        let mut comm = null_mut();
        // SAFETY: the id states its own length, and the entry writes one pointer.
        unsafe { call!(self, xccl_comm_init_rank(size, &raw mut id, rank, &raw mut comm)) }?.check()?;
        Ok(Box::new(PluginCommunicator {
            collectives: self,
            comm: Handle(comm),
            process: std::process::id(),
        }))
    }
}

/// One rank's end of a plugin's communicator.
struct PluginCommunicator {
    collectives: Collectives,
    comm: Handle,
    /// The process that joined. A forked child must not destroy its parent's communicator.
    process: u32,
}

fn code_of_op(op: ReduceOp) -> abi::ReduceOp {
    match op {
        ReduceOp::Sum => reduce_op::SUM,
        ReduceOp::Average => reduce_op::AVG,
        ReduceOp::Max => reduce_op::MAX,
        ReduceOp::Min => reduce_op::MIN,
        ReduceOp::Product => reduce_op::PRODUCT,
    }
}

impl Communicator for PluginCommunicator {
    fn reduces(&self, _: DType, _: ReduceOp) -> bool {
        true
    }

    unsafe fn queue(&self, primitive: Primitive, message: Message) -> Result<()> {
        let Message { from, to, count, dtype, stream: Handle(stream) } = message;
        let table = &self.collectives;
        let comm = self.comm.0;
        let dtype = code_of(dtype);
        // SAFETY: the communicator is alive, and the caller promises the message's ends and stream.
        let reply = unsafe {
            match primitive {
                Primitive::AllReduce(op) => {
                    call!(table, xccl_all_reduce(from, to, count, dtype, code_of_op(op), comm, stream))
                }
                Primitive::Reduce(op, root) => {
                    call!(table, xccl_reduce(from, to, count, dtype, code_of_op(op), root, comm, stream))
                }
                Primitive::ReduceScatter(op) => {
                    call!(table, xccl_reduce_scatter(from, to, count, dtype, code_of_op(op), comm, stream))
                }
                Primitive::AllGather => call!(table, xccl_all_gather(from, to, count, dtype, comm, stream)),
                Primitive::Broadcast(root) => {
                    call!(table, xccl_broadcast(to, count, dtype, root, comm, stream))
                }
                Primitive::Send(peer) => call!(table, xccl_send(from, count, dtype, peer, comm, stream)),
                Primitive::Receive(peer) => call!(table, xccl_recv(to, count, dtype, peer, comm, stream)),
            }
        }?;
        reply.check()
    }

    fn start_group(&self) -> Result<()> {
        // SAFETY: the entry takes no argument.
        unsafe { call!(self.collectives, xccl_group_start()) }?.check()
    }

    fn end_group(&self) -> Result<()> {
        // SAFETY: the entry takes no argument, and the callers of `queue` promised their ends until the work is done.
        unsafe { call!(self.collectives, xccl_group_end()) }?.check()
    }
}

impl Drop for PluginCommunicator {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: this is the communicator's last use. Nobody could hear of a failure.
            let _ = unsafe { call!(self.collectives, xccl_destroy_comm(self.comm.0)) };
        }
    }
}
