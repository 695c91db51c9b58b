//! The table of functions for collectives. Where hardware has links between devices, these have oarlock's
//! shared memory.
//!
//! Every entry is unsafe, with one contract: the host passes valid pointers, and handles that this plugin
//! made and has not destroyed.

mod batch;
mod queue;

use std::ffi::{CStr, c_void};
use std::sync::{Arc, Mutex};

use phi::comm::shared::{Segment, SharedMemory};
use phi::comm::{Collective, Group, ReduceOp, default_timeout};
use plugin_abi::runtime::Stream as StreamHandle;
use plugin_abi::xccl::{Comm, ReduceOp as ReduceCode, RootId, Xccl, reduce_op};
use plugin_abi::{DataType, Status, status};

use crate::fault::{lock, status_of};
use queue::{Buffer, Call, group_of, submit};

/// The bytes of a group's id, which is the path of a segment padded with zeros.
const ID_SIZE: usize = 64;
/// The segments are never closed: a rank may open one late, and closing it would drop this process's lock.
static SEGMENTS: Mutex<Vec<Segment>> = Mutex::new(Vec::new());

pub fn interface() -> Xccl {
    Xccl {
        xccl_get_unique_id_size: Some(get_id_size),
        xccl_get_unique_id: Some(create_id),
        xccl_comm_init_rank: Some(create_communicator),
        xccl_destroy_comm: Some(destroy_communicator),
        xccl_all_reduce: Some(all_reduce),
        xccl_broadcast: Some(broadcast),
        xccl_reduce: Some(reduce),
        xccl_all_gather: Some(all_gather),
        xccl_reduce_scatter: Some(reduce_scatter),
        xccl_group_start: Some(batch::group_start),
        xccl_group_end: Some(batch::group_end),
        xccl_send: Some(batch::send),
        xccl_recv: Some(batch::receive),
    }
}

unsafe extern "C" fn get_id_size(size: *mut usize) -> Status {
    // SAFETY: the host passes a place for the size.
    unsafe { size.write(ID_SIZE) };
    status::SUCCESS
}

unsafe extern "C" fn create_id(id: *mut RootId) -> Status {
    let Ok(segment) = Segment::create() else { return status::FAILED };
    let padded = format!("{:\0<ID_SIZE$}", segment.path());
    // SAFETY: the host's id has room for the size that `get_id_size` gave, and the text is at least as long.
    unsafe { (*id).data.cast::<u8>().copy_from(padded.as_ptr(), ID_SIZE) };
    lock(&SEGMENTS).push(segment);
    status::SUCCESS
}

unsafe extern "C" fn create_communicator(
    size: usize,
    id: *mut RootId,
    rank: usize,
    comm: *mut Comm,
) -> Status {
    // SAFETY: the host passes an id from `create_id`, which ends with a zero.
    let path = unsafe { CStr::from_ptr((*id).data.cast()) }.to_string_lossy();
    let Ok(group) = join_group(&path, rank, size) else { return status::FAILED };
    // SAFETY: the host passes a place for the handle.
    unsafe { comm.write(Box::into_raw(Box::new(Arc::new(group))).cast()) };
    status::SUCCESS
}

/// Joins the group whose segment is at `path`, and waits until every rank has.
fn join_group(path: &str, rank: usize, size: usize) -> phi::Result<Group> {
    let transport = SharedMemory::join(path, rank, size)?;
    let group = Group::new(Box::new(transport), default_timeout()?);
    group.run(&Collective::Barrier, None, None, None)?;
    Ok(group)
}

unsafe extern "C" fn destroy_communicator(comm: Comm) -> Status {
    // SAFETY: `create_communicator` made the handle from a box of this type, and the host gives it up.
    drop(unsafe { Box::from_raw(comm.cast::<Arc<Group>>()) });
    status::SUCCESS
}

fn reduction_from_code(code: ReduceCode) -> Option<ReduceOp> {
    match code {
        reduce_op::SUM => Some(ReduceOp::Sum),
        reduce_op::AVG => Some(ReduceOp::Average),
        reduce_op::MAX => Some(ReduceOp::Max),
        reduce_op::MIN => Some(ReduceOp::Min),
        reduce_op::PRODUCT => Some(ReduceOp::Product),
        _ => None,
    }
}

unsafe extern "C" fn all_reduce(
    from: *mut c_void,
    to: *mut c_void,
    count: usize,
    dtype: DataType,
    code: ReduceCode,
    comm: Comm,
    stream: StreamHandle,
) -> Status {
    let Some(reduction) = reduction_from_code(code) else { return status::FAILED };
    let inputs = vec![Buffer::new(from, count)];
    let outputs = vec![Buffer::new(to, count)];
    let call = Call { dtype, comm, stream };
    // SAFETY: the host passes live handles.
    status_of(unsafe { submit(Collective::AllReduce(reduction), inputs, outputs, call) })
}

unsafe extern "C" fn broadcast(
    buffer: *mut c_void,
    count: usize,
    dtype: DataType,
    root: usize,
    comm: Comm,
    stream: StreamHandle,
) -> Status {
    let buffer = Buffer::new(buffer, count);
    let call = Call { dtype, comm, stream };
    // SAFETY: the host passes live handles.
    status_of(unsafe { submit(Collective::Broadcast(root), vec![buffer], vec![buffer], call) })
}

unsafe extern "C" fn reduce(
    from: *mut c_void,
    to: *mut c_void,
    count: usize,
    dtype: DataType,
    code: ReduceCode,
    root: usize,
    comm: Comm,
    stream: StreamHandle,
) -> Status {
    let Some(reduction) = reduction_from_code(code) else { return status::FAILED };
    // SAFETY: the host passes a live communicator.
    let is_root = unsafe { group_of(comm) }.rank() == root;
    let inputs = vec![Buffer::new(from, count)];
    let outputs = vec![Buffer::new(to, if is_root { count } else { 0 })];
    let call = Call { dtype, comm, stream };
    // SAFETY: the host passes live handles.
    status_of(unsafe { submit(Collective::Reduce(reduction, root), inputs, outputs, call) })
}

/// The `count` is that of one rank's input.
unsafe extern "C" fn all_gather(
    from: *mut c_void,
    to: *mut c_void,
    count: usize,
    dtype: DataType,
    comm: Comm,
    stream: StreamHandle,
) -> Status {
    // SAFETY: the host passes a live communicator.
    let rank_count = unsafe { group_of(comm) }.size();
    let inputs = vec![Buffer::new(from, count)];
    let outputs = vec![Buffer::new(to, count * rank_count)];
    let call = Call { dtype, comm, stream };
    // SAFETY: the host passes live handles.
    status_of(unsafe { submit(Collective::AllGather(None), inputs, outputs, call) })
}

/// The `count` is that of one rank's output.
unsafe extern "C" fn reduce_scatter(
    from: *mut c_void,
    to: *mut c_void,
    count: usize,
    dtype: DataType,
    code: ReduceCode,
    comm: Comm,
    stream: StreamHandle,
) -> Status {
    let Some(reduction) = reduction_from_code(code) else { return status::FAILED };
    // SAFETY: the host passes a live communicator.
    let rank_count = unsafe { group_of(comm) }.size();
    let inputs = vec![Buffer::new(from, count * rank_count)];
    let outputs = vec![Buffer::new(to, count)];
    let call = Call { dtype, comm, stream };
    // SAFETY: the host passes live handles.
    status_of(unsafe { submit(Collective::ReduceScatter(reduction), inputs, outputs, call) })
}
