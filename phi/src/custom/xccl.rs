//! A plugin's collectives.

use std::ptr::null_mut;

use plugin_abi::xccl::{Comm, RootId, Xccl, reduce_op};

use super::code_of;
use super::runtime::{call, check, try_call};
use super::shim::Shim;
use crate::comm::{Communicator, Message, Primitive, ReduceOp};
use crate::device::Handle;
use crate::{DType, Result};

const MAX_ID: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Library {
    shim: &'static Shim,
    interface: Xccl,
}

impl Library {
    /// Nothing unless the plugin has every entry that is used.
    pub fn new(shim: &'static Shim, interface: Xccl) -> Option<Self> {
        macro_rules! has {
            ($($entry:ident)*) => { $(interface.$entry.is_some())&&* };
        }
        let is_whole = has!(xccl_get_unique_id_size xccl_get_unique_id xccl_comm_init_rank xccl_all_reduce xccl_broadcast)
            && has!(xccl_reduce xccl_all_gather xccl_reduce_scatter xccl_send xccl_recv);
        is_whole.then_some(Self { shim, interface })
    }

    pub fn id(&self, is_new: bool) -> Result<Vec<u8>> {
        let mut size = 0;
        call!(self, xccl_get_unique_id_size(&raw mut size))?;
        enforce_le!(size, MAX_ID, External, "the plugin's communicator id is too long");
        let mut bytes = vec![0_u8; size];
        let mut id = RootId { sz: size, data: bytes.as_mut_ptr().cast() };
        if is_new {
            call!(self, xccl_get_unique_id(&raw mut id))?;
        }
        Ok(bytes)
    }

    pub fn join(self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
        let (mut bytes, mut comm): (_, Comm) = (id.to_vec(), null_mut());
        let mut id = RootId { sz: bytes.len(), data: bytes.as_mut_ptr().cast() };
        call!(self, xccl_comm_init_rank(size, &raw mut id, rank, &raw mut comm))?;
        Ok(Box::new(Joined { library: self, comm: Handle(comm), process: std::process::id() }))
    }
}

struct Joined {
    library: Library,

    comm: Handle,
    process: u32,
}

fn code_of_op(op: ReduceOp) -> u32 {
    match op {
        ReduceOp::Sum => reduce_op::SUM,
        ReduceOp::Average => reduce_op::AVG,
        ReduceOp::Max => reduce_op::MAX,
        ReduceOp::Min => reduce_op::MIN,
        ReduceOp::Product => reduce_op::PRODUCT,
    }
}

impl Communicator for Joined {
    fn reduces(&self, _: DType, _: ReduceOp) -> bool {
        true
    }

    unsafe fn queue(&self, primitive: Primitive, message: Message) -> Result<()> {
        let (xccl, comm, code) = (&self.library, self.comm.0, code_of(message.dtype));
        let Message { from, to, count, stream: Handle(stream), .. } = message;
        match primitive {
            Primitive::AllReduce(op) => {
                call!(xccl, xccl_all_reduce(from, to, count, code, code_of_op(op), comm, stream))
            }
            Primitive::Reduce(op, root) => {
                call!(xccl, xccl_reduce(from, to, count, code, code_of_op(op), root, comm, stream))
            }
            Primitive::ReduceScatter(op) => {
                call!(xccl, xccl_reduce_scatter(from, to, count, code, code_of_op(op), comm, stream))
            }
            Primitive::AllGather => call!(xccl, xccl_all_gather(from, to, count, code, comm, stream)),
            Primitive::Broadcast(root) => call!(xccl, xccl_broadcast(to, count, code, root, comm, stream)),
            Primitive::Send(peer) => call!(xccl, xccl_send(from, count, code, peer, comm, stream)),
            Primitive::Receive(peer) => call!(xccl, xccl_recv(to, count, code, peer, comm, stream)),
        }
        .map(drop)
    }

    fn start_group(&self) -> Result<()> {
        call!(self.library, xccl_group_start()).map(drop)
    }

    fn end_group(&self) -> Result<()> {
        call!(self.library, xccl_group_end()).map(drop)
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let _ = call!(self.library, xccl_destroy_comm(self.comm.0));
        }
    }
}
