//! Collectives on an accelerator, as calls of its communicator.

use std::ffi::c_void;

use super::Collective;
use super::routes::{Route, Routes};
use crate::device::{Communicator, Direction, Message, Primitive, Stream};
use crate::{DType, DenseTensor, Result};

/// The operands of a collective that is about to be queued.
pub(super) struct Launch<'a> {
    communicator: &'a dyn Communicator,
    stream: &'a Stream,
    rank: usize,
    input: *mut c_void,
    output: *mut c_void,
    dtype: DType,
}

impl<'a> Launch<'a> {
    pub fn new(
        communicator: &'a dyn Communicator,
        stream: &'a Stream,
        rank: usize,
        input: &DenseTensor,
        output: &DenseTensor,
    ) -> Result<Self> {
        Ok(Self {
            communicator,
            stream,
            rank,
            input: input.address()?.cast(),
            output: output.address()?.cast(),
            dtype: input.dtype(),
        })
    }

    /// Queues a collective. The stream's device must be current.
    ///
    /// # Safety
    /// The input and the output must be on that device, hold the routes' elements, and outlive the work.
    pub unsafe fn queue(&self, collective: &Collective, routes: &Routes) -> Result<()> {
        let Some(first) = routes.sends.first().or(routes.receives.first()) else { return Ok(()) };
        // A library's own collective takes one rank's part of the input, and the start of the output.
        let message = Message { to: self.output, ..self.message(first) };
        let primitive = match *collective {
            Collective::AllReduce(op) => Primitive::AllReduce(op),
            Collective::Reduce(op, root) => Primitive::Reduce(op, root),
            Collective::ReduceScatter(op) => Primitive::ReduceScatter(op),
            Collective::AllGather(_) => Primitive::AllGather,
            Collective::Broadcast(root) => {
                if root == self.rank {
                    // SAFETY: the root's input and output both hold the message.
                    unsafe { self.copy(message)? };
                }
                Primitive::Broadcast(root)
            }
            // SAFETY: the caller vouches for the routes.
            _ => return unsafe { self.queue_transfers(routes) },
        };
        // SAFETY: the routes cover all that the primitive moves, and the caller vouches for them.
        unsafe { self.communicator.queue(primitive, message) }
    }

    /// Queues the routes as sends and receives in one group, as Paddle does.
    ///
    /// # Safety
    /// As for [`Self::queue`].
    unsafe fn queue_transfers(&self, routes: &Routes) -> Result<()> {
        let own_sends = routes.sends.iter().filter(|route| route.peer == self.rank);
        let own_receives = routes.receives.iter().filter(|route| route.peer == self.rank);
        for (send, receive) in own_sends.zip(own_receives) {
            let message = Message { to: self.message(receive).to, ..self.message(send) };
            // SAFETY: the caller vouches for both routes, and the exchange of headers has compared their lengths.
            unsafe { self.copy(message)? };
        }
        self.communicator.start_group()?;
        // The group has to be closed even after a failure, so errors wait until then.
        // SAFETY: the caller vouches for the routes.
        let sent = unsafe { self.queue_each(&routes.sends, Primitive::Send) };
        // SAFETY: as above.
        let received = unsafe { self.queue_each(&routes.receives, Primitive::Receive) };
        let closed = self.communicator.end_group();
        sent.and(received).and(closed)
    }

    /// Queues a primitive for each route that has elements and leads to another rank.
    ///
    /// # Safety
    /// As for [`Self::queue`].
    unsafe fn queue_each(&self, routes: &[Route], primitive: fn(usize) -> Primitive) -> Result<()> {
        for route in routes {
            if route.peer != self.rank && !route.elements.is_empty() {
                // SAFETY: the primitive uses only the end that the route belongs to, for which the caller vouches.
                unsafe { self.communicator.queue(primitive(route.peer), self.message(route))? };
            }
        }
        Ok(())
    }

    /// Queues a copy within the device.
    ///
    /// # Safety
    /// Both ends of the message must be on the device, hold its elements, and outlive the work.
    unsafe fn copy(&self, message: Message) -> Result<()> {
        let Message { from, to, count, dtype, stream } = message;
        if from == to || count == 0 {
            return Ok(());
        }
        let bytes = count * dtype.size();
        // SAFETY: the caller vouches for both ends.
        self.stream.device().call(|driver, index| unsafe {
            driver.copy(index, Some(stream), Direction::Within, (to.cast(), from.cast_const().cast()), bytes)
        })
    }

    /// A message whose ends are a route's elements of the input and of the output.
    fn message(&self, route: &Route) -> Message {
        let offset = route.bytes(self.dtype.size()).start;
        Message {
            from: self.input.wrapping_byte_add(offset),
            to: self.output.wrapping_byte_add(offset),
            count: route.elements.len(),
            dtype: self.dtype,
            stream: self.stream.handle(),
        }
    }
}
