//! Collectives on an accelerator. Every vendor's library follows NCCL's interface, so they share one driver.

use std::ffi::c_void;

use super::{Collective, Part, ReduceOp};
use crate::device::{Device, Direction, Handle};
use crate::{DType, Result};

/// The operands that all of a library's calls have. A call ignores the end that it has no use for.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Message {
    pub from: *mut c_void,
    pub to: *mut c_void,
    /// The elements of one rank's part.
    pub count: usize,
    pub dtype: DType,
    pub stream: Handle,
}

/// One call of a vendor's library.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Primitive {
    AllReduce(ReduceOp),
    Reduce(ReduceOp, usize),
    ReduceScatter(ReduceOp),
    AllGather,
    /// In place, at `to`.
    Broadcast(usize),
    Send(usize),
    Receive(usize),
}

/// A device's own collectives among the ranks of one group.
pub trait Communicator: Send + Sync {
    /// Whether it can combine such elements. If not, the hosts do.
    fn reduces(&self, dtype: DType, op: ReduceOp) -> bool;

    /// Queues one call.
    ///
    /// # Safety
    /// The message's ends must be on the device, hold what the call moves, and outlive the work.
    unsafe fn queue(&self, primitive: Primitive, message: Message) -> Result<()>;

    /// Opens a group of sends and receives, which make progress together.
    fn start_group(&self) -> Result<()>;

    /// Closes the group, and queues it.
    fn end_group(&self) -> Result<()>;
}

/// A collective that is ready to be queued.
pub(super) struct Launch<'a> {
    pub collective: &'a Collective,
    /// See [`Collective::routes`].
    pub routes: &'a [Vec<Part>; 2],
    pub rank: usize,
    /// With the whole input and output as its ends.
    pub whole: Message,
}

impl Launch<'_> {
    /// # Safety
    /// The input and the output must be on the device, hold the routes' elements, and outlive the work.
    pub unsafe fn queue(&self, device: &Device, communicator: &dyn Communicator) -> Result<()> {
        let ([sends, receives], Message { from, to, dtype, .. }) = (self.routes, self.whole);
        let at = |end: *mut c_void, part: &Part| end.wrapping_byte_add(part.1.start * dtype.size());
        let part = |part: &Part| Message {
            from: at(from, part),
            to: at(to, part),
            count: part.1.len(),
            ..self.whole
        };
        // SAFETY: each message lies within the ends that the caller vouches for.
        let queue = |primitive, message| unsafe { communicator.queue(primitive, message) };
        let copy = |Message { from, to, count, stream, .. }: Message| {
            if from == to || count == 0 {
                return Ok(());
            }
            let (ends, bytes) = ((to.cast(), from.cast_const().cast()), count * dtype.size());
            // SAFETY: as above.
            device.call(|driver, index| unsafe {
                driver.copy(index, Some(stream), Direction::Within, ends, bytes)
            })
        };
        let Some(first) = sends.first().or(receives.first()) else { return Ok(()) };
        let first = Message { to, ..part(first) };
        match *self.collective {
            Collective::AllReduce(op) => queue(Primitive::AllReduce(op), first),
            Collective::Reduce(op, root) => queue(Primitive::Reduce(op, root), first),
            Collective::ReduceScatter(op) => queue(Primitive::ReduceScatter(op), first),
            Collective::AllGather(_) => queue(Primitive::AllGather, first),
            Collective::Broadcast(root) => {
                copy(Message { count: if root == self.rank { first.count } else { 0 }, ..first })?;
                queue(Primitive::Broadcast(root), first)
            }
            // The rest are sends and receives in one group, as in Paddle.
            _ => {
                let [own_sends, own_receives] =
                    [sends, receives].map(|parts| parts.iter().filter(|part| part.0 == self.rank));
                own_sends
                    .zip(own_receives)
                    .try_for_each(|(send, receive)| copy(Message { to: at(to, receive), ..part(send) }))?;
                let [mut sends, mut receives] = [sends, receives]
                    .map(|parts| parts.iter().filter(|part| part.0 != self.rank && !part.1.is_empty()));
                communicator.start_group()?;
                let sent = sends.try_for_each(|send| queue(Primitive::Send(send.0), part(send)));
                let received =
                    receives.try_for_each(|receive| queue(Primitive::Receive(receive.0), part(receive)));
                sent.and(received).and(communicator.end_group())
            }
        }
    }
}

impl Message {
    /// The library's code for the elements, and their count. Those that it has no type for travel as bytes.
    pub fn typed<Code>(&self, code_of: impl Fn(DType) -> Option<Code>, byte: Code) -> (Code, usize) {
        code_of(self.dtype).map_or((byte, self.count * self.dtype.size()), |code| (code, self.count))
    }
}
