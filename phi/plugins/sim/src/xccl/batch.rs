//! The entries for sends and receives. Those between a group's start and end run together, as one exchange,
//! so that two ranks can send to each other without a deadlock. The parent module has the safety contract.

use std::cell::RefCell;
use std::ffi::c_void;

use phi::comm::{Collective, Part};
use plugin_abi::runtime::Stream as StreamHandle;
use plugin_abi::xccl::Comm;
use plugin_abi::{DataType, Status, status};

use super::queue::{Buffer, Call, submit};
use crate::fault::status_of;

/// The sends, or the receives, of a batch.
#[derive(Default)]
struct Transfers {
    buffers: Vec<Buffer>,
    /// For each buffer, its peer and its range among all the buffers' elements.
    parts: Vec<Part>,
    element_count: usize,
}

impl Transfers {
    fn push(&mut self, peer: usize, buffer: Buffer) {
        let start = self.element_count;
        self.element_count += buffer.count;
        self.parts.push((peer, start..self.element_count));
        self.buffers.push(buffer);
    }
}

/// The transfers that a thread has asked for and that are not yet queued.
#[derive(Default)]
struct Batch {
    is_in_group: bool,
    /// The arguments of the first transfer, which all the others must share.
    call: Option<Call>,
    sends: Transfers,
    receives: Transfers,
}

impl Batch {
    /// Whether a transfer with these arguments may join.
    fn admits(&mut self, call: Call) -> bool {
        *self.call.get_or_insert(call) == call
    }

    /// Queues the transfers and empties the batch, unless its group is still open.
    ///
    /// # Safety
    /// The communicator and the stream of the transfers must still be live.
    unsafe fn submit_if_complete(&mut self) -> Status {
        if self.is_in_group {
            return status::SUCCESS;
        }
        let Self { call: Some(call), sends, receives, .. } = std::mem::take(self) else {
            return status::SUCCESS;
        };
        let exchange = Collective::PointToPoint { sends: sends.parts, receives: receives.parts };
        // SAFETY: the caller vouches for the handles.
        status_of(unsafe { submit(exchange, sends.buffers, receives.buffers, call) })
    }
}

thread_local! {
    static BATCH: RefCell<Batch> = RefCell::default();
}

pub unsafe extern "C" fn group_start() -> Status {
    BATCH.with_borrow_mut(|batch| batch.is_in_group = true);
    status::SUCCESS
}

pub unsafe extern "C" fn group_end() -> Status {
    BATCH.with_borrow_mut(|batch| {
        batch.is_in_group = false;
        // SAFETY: the host keeps the handles of a group's transfers live until its end.
        unsafe { batch.submit_if_complete() }
    })
}

pub unsafe extern "C" fn send(
    from: *mut c_void,
    count: usize,
    dtype: DataType,
    peer: usize,
    comm: Comm,
    stream: StreamHandle,
) -> Status {
    BATCH.with_borrow_mut(|batch| {
        if !batch.admits(Call { dtype, comm, stream }) {
            return status::FAILED;
        }
        batch.sends.push(peer, Buffer::new(from, count));
        // SAFETY: the host passes live handles, and they are the batch's.
        unsafe { batch.submit_if_complete() }
    })
}

pub unsafe extern "C" fn receive(
    to: *mut c_void,
    count: usize,
    dtype: DataType,
    peer: usize,
    comm: Comm,
    stream: StreamHandle,
) -> Status {
    BATCH.with_borrow_mut(|batch| {
        if !batch.admits(Call { dtype, comm, stream }) {
            return status::FAILED;
        }
        batch.receives.push(peer, Buffer::new(to, count));
        // SAFETY: the host passes live handles, and they are the batch's.
        unsafe { batch.submit_if_complete() }
    })
}
