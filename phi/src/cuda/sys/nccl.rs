//! NCCL, the library of collectives between GPUs.

use std::ffi::{c_int, c_void};

use cudarc::nccl::sys::{self, ncclUniqueId};
pub use cudarc::nccl::sys::{ncclDataType_t as DataType, ncclRedOp_t as Reduction};

use super::call::call;
use super::driver::CUstream;
use super::owned::Owned;
use crate::{Context, Result};

/// The length of the id that the ranks of a communicator share.
pub const ID_BYTES: usize = size_of::<ncclUniqueId>();

pub fn new_id() -> Result<Vec<u8>> {
    let mut id = ncclUniqueId { internal: [0; ID_BYTES] };
    // SAFETY: it writes one id.
    unsafe { call!(nccl::ncclGetUniqueId(&raw mut id)) }?;
    Ok(bytemuck::cast_slice(&id.internal).to_vec())
}

pub fn start_group() -> Result<()> {
    // SAFETY: it takes no argument.
    unsafe { call!(nccl::ncclGroupStart()) }
}

pub fn end_group() -> Result<()> {
    // SAFETY: it takes no argument, and the callers of the group's calls promised their buffers until they are done.
    unsafe { call!(nccl::ncclGroupEnd()) }
}

/// The arguments that all collectives have. A call ignores the buffer that it has no use for.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub from: *const c_void,
    pub to: *mut c_void,
    /// The elements of one rank's part.
    pub count: usize,
    pub data_type: DataType,
    pub stream: CUstream,
}

/// One rank's end of a communicator.
pub struct Comm(Owned<sys::ncclComm>);

impl Comm {
    /// Joins the communicator with this id on the current device, and waits for the other ranks to.
    pub fn join(id: &[u8], rank: c_int, size: c_int) -> Result<Self> {
        let Ok(internal) = bytemuck::cast_slice(id).try_into() else {
            bail!(Fatal, "NCCL's id has {ID_BYTES} bytes")
        };
        // SAFETY: the first function checks its other arguments, and writes a communicator that the second destroys.
        let comm = unsafe {
            Owned::create(
                |comm| call!(nccl::ncclCommInitRank(comm, size, ncclUniqueId { internal }, rank)),
                |comm| call!(nccl::ncclCommDestroy(comm)),
            )
        };
        Ok(Self(comm.context(|| "NCCL needs a different GPU for each rank".into())?))
    }

    /// # Safety
    /// The stream must be alive. The buffers must be on the communicator's device, hold what the call moves, and
    /// outlive the work.
    pub unsafe fn all_reduce(&self, buffers: Buffers, reduction: Reduction) -> Result<()> {
        let Buffers { from, to, count, data_type, stream } = buffers;
        // SAFETY: the communicator is alive, and the caller promises the rest.
        unsafe {
            call!(nccl::ncclAllReduce(from, to, count, data_type, reduction, self.0.raw(), stream.cast()))
        }
    }

    /// # Safety
    /// As for [`Self::all_reduce`].
    pub unsafe fn reduce(&self, buffers: Buffers, reduction: Reduction, root: c_int) -> Result<()> {
        let Buffers { from, to, count, data_type, stream } = buffers;
        // SAFETY: the communicator is alive, and the caller promises the rest.
        unsafe {
            call!(nccl::ncclReduce(from, to, count, data_type, reduction, root, self.0.raw(), stream.cast()))
        }
    }

    /// # Safety
    /// As for [`Self::all_reduce`].
    pub unsafe fn reduce_scatter(&self, buffers: Buffers, reduction: Reduction) -> Result<()> {
        let Buffers { from, to, count, data_type, stream } = buffers;
        // SAFETY: the communicator is alive, and the caller promises the rest.
        unsafe {
            call!(nccl::ncclReduceScatter(from, to, count, data_type, reduction, self.0.raw(), stream.cast()))
        }
    }

    /// # Safety
    /// As for [`Self::all_reduce`].
    pub unsafe fn all_gather(&self, buffers: Buffers) -> Result<()> {
        let Buffers { from, to, count, data_type, stream } = buffers;
        // SAFETY: the communicator is alive, and the caller promises the rest.
        unsafe { call!(nccl::ncclAllGather(from, to, count, data_type, self.0.raw(), stream.cast())) }
    }

    /// Broadcasts in place, at `to`.
    ///
    /// # Safety
    /// As for [`Self::all_reduce`].
    pub unsafe fn broadcast(&self, buffers: Buffers, root: c_int) -> Result<()> {
        let Buffers { to, count, data_type, stream, .. } = buffers;
        // SAFETY: the communicator is alive, NCCL allows equal buffers, and the caller promises the rest.
        unsafe { call!(nccl::ncclBroadcast(to, to, count, data_type, root, self.0.raw(), stream.cast())) }
    }

    /// # Safety
    /// As for [`Self::all_reduce`].
    pub unsafe fn send(&self, buffers: Buffers, peer: c_int) -> Result<()> {
        let Buffers { from, count, data_type, stream, .. } = buffers;
        // SAFETY: the communicator is alive, and the caller promises the rest.
        unsafe { call!(nccl::ncclSend(from, count, data_type, peer, self.0.raw(), stream.cast())) }
    }

    /// # Safety
    /// As for [`Self::all_reduce`].
    pub unsafe fn receive(&self, buffers: Buffers, peer: c_int) -> Result<()> {
        let Buffers { to, count, data_type, stream, .. } = buffers;
        // SAFETY: the communicator is alive, and the caller promises the rest.
        unsafe { call!(nccl::ncclRecv(to, count, data_type, peer, self.0.raw(), stream.cast())) }
    }
}
