//! A plugin's collectives.

use std::ffi::c_void;
use std::ptr::null_mut;

use plugin_abi::xccl::{Comm, RootId, Xccl, reduce_op};

use super::code_of;
use super::runtime::{Plugin, call, check, try_call};
use super::shim::Shim;
use crate::comm::{Collective, Communicator, Part, ReduceOp};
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

    pub fn join(
        self,
        plugin: &'static Plugin,
        id: &[u8],
        rank: usize,
        size: usize,
    ) -> Result<Box<dyn Communicator>> {
        let (mut bytes, mut comm): (_, Comm) = (id.to_vec(), null_mut());
        let mut id = RootId { sz: bytes.len(), data: bytes.as_mut_ptr().cast() };
        call!(self, xccl_comm_init_rank(size, &raw mut id, rank, &raw mut comm))?;
        Ok(Box::new(Joined { library: self, plugin, comm: Handle(comm), rank, process: std::process::id() }))
    }
}

struct Joined {
    library: Library,
    plugin: &'static Plugin,
    comm: Handle,
    rank: usize,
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
    unsafe fn launch(
        &self,
        collective: &Collective,
        [sends, receives]: &[Vec<Part>; 2],
        dtype: DType,
        ends: [*mut u8; 2],
        stream: Handle,
    ) -> Result<()> {
        use crate::device::{Direction, Driver};
        let (xccl, comm, code) = (&self.library, self.comm.0, code_of(dtype));
        let at =
            |end: usize, part: &Part| ends[end].wrapping_add(part.1.start * dtype.size()).cast::<c_void>();
        let copy = |to: *mut c_void, from: *mut c_void, count: usize| {
            let (device, ends) = (self.plugin.current()?, (to.cast(), from.cast_const().cast()));
            if to == from || count == 0 {
                return Ok(());
            }
            // SAFETY: both ranges are among those that the caller vouches for.
            unsafe { self.plugin.copy(device, Some(stream), Direction::Within, ends, count * dtype.size()) }
        };
        let Some(first) = sends.first().or(receives.first()) else { return Ok(()) };
        let (from, to, count, stream) = (at(0, first), ends[1].cast::<c_void>(), first.1.len(), stream.0);
        match *collective {
            Collective::AllReduce(op) => {
                call!(xccl, xccl_all_reduce(from, to, count, code, code_of_op(op), comm, stream))
            }
            Collective::Reduce(op, root) => {
                call!(xccl, xccl_reduce(from, to, count, code, code_of_op(op), root, comm, stream))
            }
            Collective::ReduceScatter(op) => {
                call!(xccl, xccl_reduce_scatter(from, to, count, code, code_of_op(op), comm, stream))
            }
            Collective::AllGather(_) => call!(xccl, xccl_all_gather(from, to, count, code, comm, stream)),
            Collective::Broadcast(root) => {
                copy(to, from, if root == self.rank { count } else { 0 })?;
                call!(xccl, xccl_broadcast(to, count, code, root, comm, stream))
            }
            // The rest are sends and receives in one group, as in Paddle.
            _ => {
                let [own_sends, own_receives] =
                    [sends, receives].map(|parts| parts.iter().filter(|part| part.0 == self.rank));
                own_sends
                    .zip(own_receives)
                    .try_for_each(|(send, receive)| copy(at(1, receive), at(0, send), send.1.len()))?;
                let [mut sends, mut receives] = [sends, receives]
                    .map(|parts| parts.iter().filter(|part| part.0 != self.rank && !part.1.is_empty()));
                call!(xccl, xccl_group_start())?;
                let sent = sends.try_for_each(|part| {
                    call!(xccl, xccl_send(at(0, part), part.1.len(), code, part.0, comm, stream)).map(drop)
                });
                let received = receives.try_for_each(|part| {
                    call!(xccl, xccl_recv(at(1, part), part.1.len(), code, part.0, comm, stream)).map(drop)
                });
                sent.and(received).and(call!(xccl, xccl_group_end()))
            }
        }
        .map(drop)
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let _ = call!(self.library, xccl_destroy_comm(self.comm.0));
        }
    }
}
