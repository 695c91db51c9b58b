//! Collectives between GPUs.

use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclUniqueId};

use super::library::NCCL;
use crate::comm::{Communicator, Message, Primitive, ReduceOp};
use crate::device::Handle;
use crate::{Context, DType, Result};

pub(super) fn id(is_new: bool) -> Result<Vec<u8>> {
    let mut id = ncclUniqueId { internal: [0; 128] };
    NCCL.load()?;
    if is_new {
        call!(nccl::ncclGetUniqueId(&raw mut id))?;
    }
    Ok(bytemuck::cast_slice(&id.internal).to_vec())
}

pub(super) fn join(id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
    let internal =
        bytemuck::cast_slice(id).try_into().map_err(|_| error!(Fatal, "NCCL's id has 128 bytes"))?;
    let comm: ncclComm_t =
        fetch!(nccl::ncclCommInitRank(size as i32, ncclUniqueId { internal }, rank as i32))
            .context(|| "NCCL needs a different GPU for each rank".into())?;
    Ok(Box::new(Joined { comm: Handle(comm.cast()), process: std::process::id() }))
}

struct Joined {
    comm: Handle,
    process: u32,
}

fn code_of(dtype: DType) -> Option<ncclDataType_t> {
    Some(match dtype {
        DType::U8 => ncclDataType_t::ncclUint8,
        DType::I8 => ncclDataType_t::ncclInt8,
        DType::I32 => ncclDataType_t::ncclInt32,
        DType::I64 => ncclDataType_t::ncclInt64,
        DType::F16 => ncclDataType_t::ncclFloat16,
        DType::BF16 => ncclDataType_t::ncclBfloat16,
        DType::F32 => ncclDataType_t::ncclFloat32,
        DType::F64 => ncclDataType_t::ncclFloat64,
        _ => return None,
    })
}

fn code_of_op(op: ReduceOp) -> ncclRedOp_t {
    match op {
        ReduceOp::Sum => ncclRedOp_t::ncclSum,
        ReduceOp::Average => ncclRedOp_t::ncclAvg,
        ReduceOp::Max => ncclRedOp_t::ncclMax,
        ReduceOp::Min => ncclRedOp_t::ncclMin,
        ReduceOp::Product => ncclRedOp_t::ncclProd,
    }
}

impl Communicator for Joined {
    fn reduces(&self, dtype: DType, _: ReduceOp) -> bool {
        code_of(dtype).is_some()
    }

    unsafe fn queue(&self, primitive: Primitive, message: Message) -> Result<()> {
        let (Message { from, to, .. }, comm, stream) = (message, self.comm.0.cast(), message.stream.0.cast());
        let (code, count) = message.typed(code_of, ncclDataType_t::ncclUint8);
        match primitive {
            Primitive::AllReduce(op) => {
                call!(nccl::ncclAllReduce(from, to, count, code, code_of_op(op), comm, stream))
            }
            Primitive::Reduce(op, root) => {
                call!(nccl::ncclReduce(from, to, count, code, code_of_op(op), root as i32, comm, stream))
            }
            Primitive::ReduceScatter(op) => {
                call!(nccl::ncclReduceScatter(from, to, count, code, code_of_op(op), comm, stream))
            }
            Primitive::AllGather => call!(nccl::ncclAllGather(from, to, count, code, comm, stream)),
            Primitive::Broadcast(root) => {
                call!(nccl::ncclBroadcast(to, to, count, code, root as i32, comm, stream))
            }
            Primitive::Send(peer) => call!(nccl::ncclSend(from, count, code, peer as i32, comm, stream)),
            Primitive::Receive(peer) => call!(nccl::ncclRecv(to, count, code, peer as i32, comm, stream)),
        }
    }

    fn start_group(&self) -> Result<()> {
        call!(nccl::ncclGroupStart())
    }

    fn end_group(&self) -> Result<()> {
        call!(nccl::ncclGroupEnd())
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let _ = call!(nccl::ncclCommDestroy(self.comm.0.cast()));
        }
    }
}
