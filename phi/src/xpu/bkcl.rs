//! Collectives between XPUs.

use std::ptr::null_mut;

use super::library::bkcl::{self, BKCLUniqueId, Functions};
use crate::comm::{Communicator, Message, Primitive, ReduceOp};
use crate::device::Handle;
use crate::{DType, Result, Status};

#[derive(Clone, Copy)]
struct BkclStatus(bkcl::BKCLResult_t);

impl Status for BkclStatus {
    fn code(self) -> i64 {
        self.0.into()
    }

    fn meaning(self) -> String {
        match self.0 {
            bkcl::BKCL_INVALID_ARGUMENT => "BKCL_INVALID_ARGUMENT: the call was wrong",
            bkcl::BKCL_RUNTIME_ERROR => "BKCL_RUNTIME_ERROR: the XPU runtime failed",
            bkcl::BKCL_SYSTEM_ERROR => "BKCL_SYSTEM_ERROR: memory or the network failed",
            bkcl::BKCL_INTERNAL_ERROR => "BKCL_INTERNAL_ERROR: a fault in the library",
            _ => "see bkcl.h",
        }
        .into()
    }

    fn is_success(self) -> bool {
        self.0 == bkcl::BKCL_SUCCESS
    }
}

macro_rules! bkcl {
    ($library:expr, $($call:tt)*) => { call!($library, BkclStatus, $($call)*) };
}

pub(super) fn id(library: &Functions, is_new: bool) -> Result<Vec<u8>> {
    let mut id = BKCLUniqueId::default();
    if is_new {
        bkcl!(library, bkcl_get_unique_id(&raw mut id))?;
    }
    // SAFETY: it is plain data that started as zeros, made to be sent between processes.
    Ok(unsafe { std::slice::from_raw_parts((&raw const id).cast::<u8>(), size_of_val(&id)) }.to_vec())
}

pub(super) fn join(
    library: &'static Functions,
    id: &[u8],
    rank: usize,
    size: usize,
) -> Result<Box<dyn Communicator>> {
    enforce_eq!(id.len(), size_of::<BKCLUniqueId>(), Fatal, "BKCL's id has the wrong length");
    // SAFETY: the bytes are those of such an id.
    let (mut id, mut context) = (unsafe { id.as_ptr().cast::<BKCLUniqueId>().read_unaligned() }, null_mut());
    bkcl!(library, bkcl_init_rank(&raw mut context, rank as _, size as _, &raw mut id))?;
    Ok(Box::new(Joined { library, context: Handle(context.cast()), process: std::process::id() }))
}

struct Joined {
    library: &'static Functions,
    context: Handle,
    process: u32,
}

fn code_of(dtype: DType) -> Option<bkcl::BKCLDataType> {
    Some(match dtype {
        DType::U8 => bkcl::BKCL_UINT8,
        DType::I32 => bkcl::BKCL_INT32,
        DType::I64 => bkcl::BKCL_INT64,
        DType::F16 => bkcl::BKCL_FLOAT16,
        DType::BF16 => bkcl::BKCL_BFLOAT16,
        DType::F32 => bkcl::BKCL_FLOAT,
        DType::F64 => bkcl::BKCL_FLOAT64,
        _ => return None,
    })
}

fn code_of_op(op: ReduceOp) -> Result<bkcl::BKCLOp> {
    Ok(match op {
        ReduceOp::Sum => bkcl::BKCL_ADD,
        ReduceOp::Product => bkcl::BKCL_PRODUCT,
        ReduceOp::Max => bkcl::BKCL_MAX,
        ReduceOp::Min => bkcl::BKCL_MIN,
        ReduceOp::Average => bail!(Unimplemented, "BKCL has no average"),
    })
}

impl Communicator for Joined {
    fn reduces(&self, dtype: DType, op: ReduceOp) -> bool {
        code_of(dtype).is_some() && code_of_op(op).is_ok()
    }

    unsafe fn queue(&self, primitive: Primitive, message: Message) -> Result<()> {
        let (Message { from, to, .. }, context, stream) =
            (message, self.context.0.cast(), message.stream.0.cast());
        let (library, (code, count)) = (self.library, message.typed(code_of, bkcl::BKCL_UINT8));
        match primitive {
            Primitive::AllReduce(op) => {
                bkcl!(library, bkcl_all_reduce(context, from, to, count as _, code, code_of_op(op)?, stream))
            }
            Primitive::Reduce(op, root) => {
                bkcl!(
                    library,
                    bkcl_reduce(context, from, to, count as _, code, code_of_op(op)?, root as _, stream)
                )
            }
            Primitive::ReduceScatter(op) => {
                bkcl!(
                    library,
                    bkcl_reduce_scatter(context, from, to, count as _, code, code_of_op(op)?, stream)
                )
            }
            Primitive::AllGather => {
                bkcl!(library, bkcl_all_gather(context, from, count as _, to, code, stream))
            }
            Primitive::Broadcast(root) => {
                bkcl!(library, bkcl_broadcast(context, to, to, count as _, code, root as _, stream))
            }
            Primitive::Send(peer) => {
                bkcl!(library, bkcl_send(context, from, count as _, peer as _, code, stream))
            }
            Primitive::Receive(peer) => {
                bkcl!(library, bkcl_recv(context, to, count as _, peer as _, code, stream))
            }
        }
    }

    fn start_group(&self) -> Result<()> {
        bkcl!(self.library, bkcl_group_start())
    }

    fn end_group(&self) -> Result<()> {
        bkcl!(self.library, bkcl_group_end())
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let _ = bkcl!(self.library, bkcl_destroy_context(self.context.0.cast()));
        }
    }
}
