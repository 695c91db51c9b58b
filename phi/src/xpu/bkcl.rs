//! Collectives between XPUs, as a [`Communicator`] on Kunlun's library BKCL.

use std::ptr::null_mut;

use super::library::bindings::bkcl::{self as sys, BKCLUniqueId};
use super::library::{call, open};
use crate::comm::{Communicator, Message, Primitive, ReduceOp};
use crate::device::Handle;
use crate::{DType, Result, Status};

const ID_BYTES: usize = size_of::<BKCLUniqueId>();

/// What BKCL's functions return.
#[derive(Clone, Copy)]
struct BkclStatus(sys::BKCLResult_t);

impl Status for BkclStatus {
    fn code(self) -> i64 {
        self.0.into()
    }

    fn meaning(self) -> String {
        let meaning = match self.0 {
            sys::BKCL_INVALID_ARGUMENT => "BKCL_INVALID_ARGUMENT: the call was wrong",
            sys::BKCL_RUNTIME_ERROR => "BKCL_RUNTIME_ERROR: the XPU runtime failed",
            sys::BKCL_SYSTEM_ERROR => "BKCL_SYSTEM_ERROR: memory or the network failed",
            sys::BKCL_INTERNAL_ERROR => "BKCL_INTERNAL_ERROR: a fault in the library",
            _ => "see bkcl.h",
        };
        meaning.into()
    }

    fn is_success(self) -> bool {
        self.0 == sys::BKCL_SUCCESS
    }
}

/// The open library.
pub(super) struct Bkcl {
    functions: sys::Functions,
}

impl Bkcl {
    pub fn load() -> Result<Self> {
        let library = open("libbkcl.so")?;
        // SAFETY: the bindings have the types that the SDK's header gives these symbols.
        let functions =
            unsafe { sys::Functions::from_library(library) }.map_err(|why| error!(Unavailable, "{why}"))?;
        Ok(Self { functions })
    }

    fn status(&self, code: sys::BKCLResult_t) -> BkclStatus {
        BkclStatus(code)
    }

    /// A new communicator's id, or else zeros for another rank's id to be received into.
    pub fn id(&self, is_new: bool) -> Result<Vec<u8>> {
        let mut id = BKCLUniqueId::default();
        if is_new {
            // SAFETY: it writes one id.
            unsafe { call!(self, bkcl_get_unique_id(&raw mut id)) }?;
        }
        // SAFETY: an id is plain bytes that started as zeros, and is made to be sent between processes.
        Ok(unsafe { std::slice::from_raw_parts((&raw const id).cast::<u8>(), ID_BYTES) }.to_vec())
    }

    pub fn join(&'static self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
        enforce_eq!(id.len(), ID_BYTES, Fatal, "BKCL's id has the wrong length");
        // SAFETY: there are enough bytes, and an id is plain bytes.
        let mut id = unsafe { id.as_ptr().cast::<BKCLUniqueId>().read_unaligned() };
        let mut context = null_mut();
        // SAFETY: it reads one id, writes one pointer, and checks the rank and the size.
        unsafe { call!(self, bkcl_init_rank(&raw mut context, rank as _, size as _, &raw mut id)) }?;
        Ok(Box::new(BkclCommunicator {
            library: self,
            context: Handle(context.cast()),
            process: std::process::id(),
        }))
    }
}

/// One rank's end of a communicator.
struct BkclCommunicator {
    library: &'static Bkcl,
    context: Handle,
    /// The process that joined. A forked child must not destroy its parent's communicator.
    process: u32,
}

fn code_of(dtype: DType) -> Option<sys::BKCLDataType> {
    Some(match dtype {
        DType::U8 => sys::BKCL_UINT8,
        DType::I32 => sys::BKCL_INT32,
        DType::I64 => sys::BKCL_INT64,
        DType::F16 => sys::BKCL_FLOAT16,
        DType::BF16 => sys::BKCL_BFLOAT16,
        DType::F32 => sys::BKCL_FLOAT,
        DType::F64 => sys::BKCL_FLOAT64,
        _ => return None,
    })
}

fn code_of_op(op: ReduceOp) -> Result<sys::BKCLOp> {
    Ok(match op {
        ReduceOp::Sum => sys::BKCL_ADD,
        ReduceOp::Product => sys::BKCL_PRODUCT,
        ReduceOp::Max => sys::BKCL_MAX,
        ReduceOp::Min => sys::BKCL_MIN,
        ReduceOp::Average => bail!(Unimplemented, "BKCL has no average"),
    })
}

impl Communicator for BkclCommunicator {
    fn reduces(&self, dtype: DType, op: ReduceOp) -> bool {
        code_of(dtype).is_some() && code_of_op(op).is_ok()
    }

    unsafe fn queue(&self, primitive: Primitive, message: Message) -> Result<()> {
        let Message { from, to, .. } = message;
        let (dtype, count) = message.typed(code_of, sys::BKCL_UINT8);
        let bkcl = self.library;
        let context = self.context.0.cast();
        let stream = message.stream.0.cast();
        // SAFETY: the context is alive, and the caller promises the message's ends and stream.
        unsafe {
            match primitive {
                Primitive::AllReduce(op) => {
                    call!(
                        bkcl,
                        bkcl_all_reduce(context, from, to, count as _, dtype, code_of_op(op)?, stream)
                    )
                }
                Primitive::Reduce(op, root) => {
                    let op = code_of_op(op)?;
                    call!(bkcl, bkcl_reduce(context, from, to, count as _, dtype, op, root as _, stream))
                }
                Primitive::ReduceScatter(op) => {
                    let op = code_of_op(op)?;
                    call!(bkcl, bkcl_reduce_scatter(context, from, to, count as _, dtype, op, stream))
                }
                Primitive::AllGather => {
                    call!(bkcl, bkcl_all_gather(context, from, count as _, to, dtype, stream))
                }
                Primitive::Broadcast(root) => {
                    call!(bkcl, bkcl_broadcast(context, to, to, count as _, dtype, root as _, stream))
                }
                Primitive::Send(peer) => {
                    call!(bkcl, bkcl_send(context, from, count as _, peer as _, dtype, stream))
                }
                Primitive::Receive(peer) => {
                    call!(bkcl, bkcl_recv(context, to, count as _, peer as _, dtype, stream))
                }
            }
        }
    }

    fn start_group(&self) -> Result<()> {
        // SAFETY: it takes no argument.
        unsafe { call!(self.library, bkcl_group_start()) }
    }

    fn end_group(&self) -> Result<()> {
        // SAFETY: it takes no argument, and the callers of `queue` promised their ends until the work is done.
        unsafe { call!(self.library, bkcl_group_end()) }
    }
}

impl Drop for BkclCommunicator {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: this is the context's last use. Nobody could hear of a failure.
            let _ = unsafe { call!(self.library, bkcl_destroy_context(self.context.0.cast())) };
        }
    }
}
