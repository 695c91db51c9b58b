//! Collectives. Where hardware has links between devices, these have oarlock's shared memory.
//!
//! Every entry trusts the host as those of `runtime` do. A communicator's handle is a boxed `Arc<Group>`.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::sync::{Arc, Mutex};

use phi::comm::shared::{Segment, SharedMemory};
use phi::comm::{Collective, Group, Part, ReduceOp, default_timeout};
use phi::{DType, DenseTensor};
use plugin_abi::xccl::{RootId, Xccl, reduce_op};
use plugin_abi::{DataType, Status, data_type, status};

use crate::control::is_doomed;
use crate::runtime::{entry, stream_of};
use crate::{Fault, lock, memory};

type Handle = *mut c_void;

/// An id is the path of a segment.
const ID_SIZE: usize = 64;
/// Kept for good: a rank may open one late, and closing it would drop this process's lock.
static SEGMENTS: Mutex<Vec<Segment>> = Mutex::new(Vec::new());

/// Device memory, as an address and a number of elements.
type Buffer = (usize, usize);
/// The element type, the communicator and the stream of a call.
type Context = (DataType, Handle, Handle);

#[derive(Default)]
struct Batch {
    is_open: bool,
    /// What all its transfers share.
    common: Option<Context>,
    transfers: [Vec<(usize, Buffer)>; 2],
}

thread_local! {
    static BATCH: RefCell<Batch> = RefCell::default();
}

fn dtype(code: DataType) -> Result<DType, Fault> {
    let codes = [
        data_type::BOOL,
        data_type::UINT8,
        data_type::INT8,
        data_type::INT16,
        data_type::INT32,
        data_type::INT64,
    ];
    let codes = codes.into_iter().chain([
        data_type::FLOAT16,
        data_type::BFLOAT16,
        data_type::FLOAT32,
        data_type::FLOAT64,
    ]);
    codes
        .chain([data_type::COMPLEX64, data_type::COMPLEX128])
        .zip(DType::ALL)
        .find(|pair| pair.0 == code)
        .map(|pair| *pair.1)
        .ok_or(Fault)
}

fn op(code: u32) -> Result<ReduceOp, Fault> {
    Ok(match code {
        reduce_op::SUM => ReduceOp::Sum,
        reduce_op::AVG => ReduceOp::Average,
        reduce_op::MAX => ReduceOp::Max,
        reduce_op::MIN => ReduceOp::Min,
        reduce_op::PRODUCT => ReduceOp::Product,
        _ => return Err(Fault),
    })
}

/// # Safety
/// The handle must be one of a live communicator.
unsafe fn group<'a>(comm: Handle) -> &'a Arc<Group> {
    // SAFETY: the caller vouches for it.
    unsafe { &*comm.cast() }
}

/// Queues a collective whose input and output are these buffers, joined.
///
/// # Safety
/// Both handles must be live.
unsafe fn queue(
    collective: Collective,
    [inputs, outputs]: [Vec<Buffer>; 2],
    (code, comm, stream): Context,
) -> Result<(), Fault> {
    // SAFETY: the caller vouches for both.
    let (group, stream) = unsafe { (group(comm).clone(), stream_of(stream).ok_or(Fault)?) };
    let (dtype, device, fails) = (dtype(code)?, stream.device, is_doomed(collective.name()));
    stream.submit(move || {
        let joined = |buffers: &[Buffer]| {
            DenseTensor::zeros(dtype, &[buffers.iter().map(|buffer| buffer.1).sum()]).map_err(|_| Fault)
        };
        let each = |buffers: &[Buffer], tensor: &mut DenseTensor, visit: fn(&mut [u8], &mut [u8])| {
            buffers.iter().try_fold(tensor.bytes_mut().map_err(|_| Fault)?, |rest, &(address, count)| {
                let (part, rest) = rest.split_at_mut(count * dtype.size());
                memory::access(device, address, part.len(), |bytes| visit(bytes, part)).map(|()| rest)
            })?;
            Ok(())
        };
        let (mut input, mut output) = (joined(&inputs)?, joined(&outputs)?);
        each(&inputs, &mut input, |device, host| host.copy_from_slice(device))?;
        // The interface has no room for the reason, so it goes where a driver's log would.
        group
            .run(&collective, Some(&input), Some(&mut output), None)
            .inspect_err(|why| eprintln!("sim: {why}"))
            .map_err(|_| Fault)?;
        if fails {
            Err(Fault)
        } else {
            each(&outputs, &mut output, |device, host| device.copy_from_slice(host))
        }
    });
    Ok(())
}

/// Adds a send or a receive to the batch, and queues that unless a group is open.
///
/// # Safety
/// The handles must be live.
unsafe fn transfer(added: Option<(usize, usize, Buffer, Context)>) -> Result<(), Fault> {
    let batch = BATCH.with_borrow_mut(|batch| {
        if let Some((direction, peer, buffer, common)) = added {
            (*batch.common.get_or_insert(common) == common).then_some(()).ok_or(Fault)?;
            batch.transfers[direction].push((peer, buffer));
        }
        Ok((!batch.is_open).then(|| std::mem::take(batch)))
    })?;
    let Some(Batch { common: Some(common), transfers, .. }) = batch else { return Ok(()) };
    let [sends, receives] = transfers.each_ref().map(|transfers| {
        let part = |end: &mut usize, &(peer, (_, count)): &(usize, Buffer)| {
            Some((peer, std::mem::replace(end, *end + count)..*end))
        };
        transfers.iter().scan(0, part).collect::<Vec<Part>>()
    });
    let buffers = transfers.map(|transfers| transfers.into_iter().map(|transfer| transfer.1).collect());
    // SAFETY: the caller vouches for the handles.
    unsafe { queue(Collective::PointToPoint { sends, receives }, buffers, common) }
}

fn buffers(input: Handle, read: usize, output: Handle, written: usize) -> [Vec<Buffer>; 2] {
    [vec![(input as usize, read)], vec![(output as usize, written)]]
}

#[rustfmt::skip]
pub fn interface() -> Xccl {
    Xccl {
        xccl_get_unique_id_size: entry!(|size: *mut usize| *size = ID_SIZE),
        xccl_get_unique_id: entry!(|id: *mut RootId| {
            let segment = Segment::create().map_err(|_| Fault)?;
            (*id).data.cast::<u8>().copy_from(format!("{:\0<ID_SIZE$}", segment.path()).as_ptr(), ID_SIZE);
            lock(&SEGMENTS).push(segment);
        }),
        xccl_comm_init_rank: entry!(|size: usize, id: *mut RootId, rank: usize, comm: *mut Handle| {
            let joined = SharedMemory::join(&CStr::from_ptr((*id).data.cast()).to_string_lossy(), rank, size);
            let group = joined.and_then(|memory| Ok(Group::new(Box::new(memory), default_timeout()?))).map_err(|_| Fault)?;
            group.run(&Collective::Barrier, None, None, None).map_err(|_| Fault)?;
            *comm = Box::into_raw(Box::new(Arc::new(group))).cast();
        }),
        xccl_destroy_comm: entry!(|comm: Handle| drop(Box::from_raw(comm.cast::<Arc<Group>>()))),

        xccl_all_reduce: entry!(|from: Handle, to: Handle, count: usize, code: DataType, how: u32, comm: Handle, stream: Handle|
            queue(Collective::AllReduce(op(how)?), buffers(from, count, to, count), (code, comm, stream))?),
        xccl_broadcast: entry!(|both: Handle, count: usize, code: DataType, root: usize, comm: Handle, stream: Handle|
            queue(Collective::Broadcast(root), buffers(both, count, both, count), (code, comm, stream))?),
        xccl_reduce: entry!(|from: Handle, to: Handle, count: usize, code: DataType, how: u32, root: usize, comm: Handle, stream: Handle| {
            let written = if group(comm).rank() == root { count } else { 0 };
            queue(Collective::Reduce(op(how)?, root), buffers(from, count, to, written), (code, comm, stream))?;
        }),
        xccl_all_gather: entry!(|from: Handle, to: Handle, count: usize, code: DataType, comm: Handle, stream: Handle|
            queue(Collective::AllGather(None), buffers(from, count, to, count * group(comm).size()), (code, comm, stream))?),
        xccl_reduce_scatter: entry!(|from: Handle, to: Handle, count: usize, code: DataType, how: u32, comm: Handle, stream: Handle|
            queue(Collective::ReduceScatter(op(how)?), buffers(from, count * group(comm).size(), to, count), (code, comm, stream))?),

        xccl_group_start: entry!(| | BATCH.with_borrow_mut(|batch| batch.is_open = true)),
        xccl_group_end: entry!(| | {
            BATCH.with_borrow_mut(|batch| batch.is_open = false);
            transfer(None)?;
        }),
        xccl_send: entry!(|from: Handle, count: usize, code: DataType, peer: usize, comm: Handle, stream: Handle|
            transfer(Some((0, peer, (from as usize, count), (code, comm, stream))))?),
        xccl_recv: entry!(|to: Handle, count: usize, code: DataType, peer: usize, comm: Handle, stream: Handle|
            transfer(Some((1, peer, (to as usize, count), (code, comm, stream))))?),
    }
}
