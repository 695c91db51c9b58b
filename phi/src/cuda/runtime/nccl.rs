//! Collectives between GPUs, as a [`Communicator`] on NCCL.

use std::ffi::c_int;

use crate::comm::{Communicator, Message, Primitive, ReduceOp};
use crate::cuda::sys::library::NCCL;
use crate::cuda::sys::nccl::{self, Buffers, Comm, DataType, Reduction};
use crate::{DType, Result};

/// A new communicator's id, or else zeros for another rank's id to be received into.
pub(super) fn id(is_new: bool) -> Result<Vec<u8>> {
    NCCL.load()?;
    if is_new { nccl::new_id() } else { Ok(vec![0; nccl::ID_BYTES]) }
}

pub(super) fn join(id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
    Ok(Box::new(Comm::join(id, rank as c_int, size as c_int)?))
}

fn data_type_of(dtype: DType) -> Option<DataType> {
    Some(match dtype {
        DType::U8 => DataType::ncclUint8,
        DType::I8 => DataType::ncclInt8,
        DType::I32 => DataType::ncclInt32,
        DType::I64 => DataType::ncclInt64,
        DType::F16 => DataType::ncclFloat16,
        DType::BF16 => DataType::ncclBfloat16,
        DType::F32 => DataType::ncclFloat32,
        DType::F64 => DataType::ncclFloat64,
        _ => return None,
    })
}

fn reduction_of(op: ReduceOp) -> Reduction {
    match op {
        ReduceOp::Sum => Reduction::ncclSum,
        ReduceOp::Average => Reduction::ncclAvg,
        ReduceOp::Max => Reduction::ncclMax,
        ReduceOp::Min => Reduction::ncclMin,
        ReduceOp::Product => Reduction::ncclProd,
    }
}

impl Communicator for Comm {
    fn reduces(&self, dtype: DType, _: ReduceOp) -> bool {
        data_type_of(dtype).is_some()
    }

    unsafe fn queue(&self, primitive: Primitive, message: Message) -> Result<()> {
        let (data_type, count) = message.typed(data_type_of, DataType::ncclUint8);
        let buffers =
            Buffers { from: message.from, to: message.to, count, data_type, stream: message.stream.0.cast() };
        // SAFETY: the caller promises the message's ends and stream, and the buffers span the same bytes.
        unsafe {
            match primitive {
                Primitive::AllReduce(op) => self.all_reduce(buffers, reduction_of(op)),
                Primitive::Reduce(op, root) => self.reduce(buffers, reduction_of(op), root as c_int),
                Primitive::ReduceScatter(op) => self.reduce_scatter(buffers, reduction_of(op)),
                Primitive::AllGather => self.all_gather(buffers),
                Primitive::Broadcast(root) => self.broadcast(buffers, root as c_int),
                Primitive::Send(peer) => self.send(buffers, peer as c_int),
                Primitive::Receive(peer) => self.receive(buffers, peer as c_int),
            }
        }
    }

    fn start_group(&self) -> Result<()> {
        nccl::start_group()
    }

    fn end_group(&self) -> Result<()> {
        nccl::end_group()
    }
}
