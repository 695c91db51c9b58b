//! The entries for collectives. They lie outside the part of the table that all releases share.

use std::ffi::c_void;

use crate::runtime::{Stream, entry};
use crate::{DataType, Status};

/// A communicator, whose contents only the plugin knows.
pub type Comm = *mut c_void;
/// `C_CCLReduceOp`, the way in which the ranks' elements are combined.
pub type ReduceOp = u32;

/// The values of [`ReduceOp`].
pub mod reduce_op {
    pub const SUM: u32 = 0;
    pub const AVG: u32 = 1;
    pub const MAX: u32 = 2;
    pub const MIN: u32 = 3;
    pub const PRODUCT: u32 = 4;
}

/// The `sz` bytes that name a group. One rank makes them, and every rank joins with them.
#[repr(C)]
pub struct RootId {
    pub sz: usize,
    pub data: *mut c_void,
}

/// The entries for collectives, which start at [`Release::xccl_offset`](crate::runtime::Release::xccl_offset).
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Xccl {
    pub xccl_get_unique_id_size: entry!(*mut usize),
    pub xccl_get_unique_id: entry!(*mut RootId),
    pub xccl_comm_init_rank: entry!(usize, *mut RootId, usize, *mut Comm),
    pub xccl_destroy_comm: entry!(Comm),
    pub xccl_all_reduce: entry!(*mut c_void, *mut c_void, usize, DataType, ReduceOp, Comm, Stream),
    pub xccl_broadcast: entry!(*mut c_void, usize, DataType, usize, Comm, Stream),
    pub xccl_reduce: entry!(*mut c_void, *mut c_void, usize, DataType, ReduceOp, usize, Comm, Stream),
    pub xccl_all_gather: entry!(*mut c_void, *mut c_void, usize, DataType, Comm, Stream),
    pub xccl_reduce_scatter: entry!(*mut c_void, *mut c_void, usize, DataType, ReduceOp, Comm, Stream),
    pub xccl_group_start: entry!(),
    pub xccl_group_end: entry!(),
    pub xccl_send: entry!(*mut c_void, usize, DataType, usize, Comm, Stream),
    pub xccl_recv: entry!(*mut c_void, usize, DataType, usize, Comm, Stream),
}
