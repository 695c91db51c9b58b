//! The transport on one host: messages pass through the ring buffers of a [`Segment`].
//!
//! A message is one cache line of header and then its bytes, padded to a whole line. It may be longer than the
//! ring, so a rank writes and reads in steps, and turns from one to the other until all its messages are through.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use smallvec::SmallVec;

use super::backoff::{Backoff, timed_out};
use super::header::Header;
use super::segment::{Channel, RING_LEN};
pub use super::segment::{MAX_RANKS, Segment};
use super::transport::{Incoming, Loopback, Outgoing, Piece, Position, Sink, Transport};
use crate::Result;

/// The bytes in a cache line. Headers and payloads start on one.
const LINE: usize = 64;
/// A message is published in steps of this size, so that reading overlaps writing. Smaller steps are slower.
const STEP: usize = 256 << 10;

const _: () = assert!(size_of::<Header>() == LINE);

/// One rank's end of a segment.
pub struct SharedMemory {
    segment: Segment,
    rank: usize,
    size: usize,
}

/// A message that is being sent.
struct Sending<'a> {
    message: &'a Outgoing<'a>,
    /// The bytes written so far, those of the header among them.
    done: usize,
}

impl Sending<'_> {
    fn is_finished(&self) -> bool {
        self.done == LINE + self.message.bytes.len()
    }

    /// Writes a step of the message if there is room, and tells whether there was.
    fn write_step(&mut self, channel: Channel) -> bool {
        let start = channel.written.load(Relaxed);
        let limit = (channel.read.load(Acquire) + RING_LEN).min(start + LINE + STEP);
        let mut position = start;
        while position < limit && !self.is_finished() {
            let rest = match self.done {
                0 => bytemuck::bytes_of(&self.message.header),
                done => &self.message.bytes[done - LINE..],
            };
            let len = rest.len().min(contiguous_len(position, limit));
            // SAFETY: the range is inside the ring, and the reader has finished with it.
            unsafe { channel.ring.add(position % RING_LEN).copy_from_nonoverlapping(rest.as_ptr(), len) };
            position += len.next_multiple_of(LINE);
            self.done += len;
        }
        if position != start {
            channel.written.store(position, Release);
        }
        position != start
    }
}

/// How far a rank has got with the messages that it receives, which it takes in order.
struct Receiving<'a> {
    messages: &'a [Incoming],
    /// The index of the current message.
    index: usize,
    /// The bytes read of the current message, those of the header among them.
    done: usize,
}

impl Receiving<'_> {
    /// The message that is awaited, unless all have come.
    fn current(&self) -> Option<Incoming> {
        self.messages.get(self.index).copied()
    }

    fn advance(&mut self) {
        self.index += 1;
        self.done = 0;
    }

    /// Reads a step of the current message if one has come, and tells whether it had.
    fn read_step(&mut self, channel: Channel, sink: Sink) -> Result<bool> {
        let Incoming { peer, header } = &self.messages[self.index];
        let total = LINE + header.payload_len();
        let start = channel.read.load(Relaxed);
        let limit = channel.written.load(Acquire).min(start + LINE + STEP);
        let mut position = start;
        while position < limit && self.done < total {
            let wanted = if self.done == 0 { LINE } else { total - self.done };
            let len = wanted.min(contiguous_len(position, limit));
            // SAFETY: the range is inside the ring, and the writer leaves it alone until it is marked as read.
            let bytes = unsafe { std::slice::from_raw_parts(channel.ring.add(position % RING_LEN), len) };
            if self.done == 0 {
                header.expect(bytemuck::from_bytes(bytes), *peer)?;
            } else {
                sink(Piece { message: self.index, offset: self.done - LINE, bytes });
            }
            position += len.next_multiple_of(LINE);
            self.done += len;
        }
        if position != start {
            channel.read.store(position, Release);
        }
        if self.done == total {
            self.advance();
        }
        Ok(position != start)
    }
}

/// The bytes from a position in a channel up to `limit`, or up to the ring's end if that comes first.
fn contiguous_len(position: usize, limit: usize) -> usize {
    (limit - position).min(RING_LEN - position % RING_LEN)
}

/// The unfinished sends of an exchange, in their order.
type Unsent<'a> = SmallVec<[Sending<'a>; 8]>;

impl SharedMemory {
    /// Takes a rank's place. It does not wait for the others.
    pub fn join(path: &str, rank: usize, size: usize) -> Result<Self> {
        Ok(Self { segment: Segment::join(path, rank, size)?, rank, size })
    }

    /// Writes a step of each message that is next in its channel, and tells whether any moved.
    fn send_steps(&self, unsent: &mut Unsent) -> bool {
        let mut has_moved = false;
        let mut is_blocked = [false; MAX_RANKS];
        for sending in unsent.iter_mut() {
            let peer = sending.message.peer;
            if !is_blocked[peer] {
                has_moved |= sending.write_step(self.segment.channel(self.rank, peer));
                is_blocked[peer] = !sending.is_finished();
            }
        }
        unsent.retain(|sending| !sending.is_finished());
        has_moved
    }

    /// Takes a step of the message that is awaited, and tells whether it moved.
    fn receive_step(&self, receiving: &mut Receiving, loopback: &mut Loopback, sink: Sink) -> Result<bool> {
        let Some(expected) = receiving.current() else { return Ok(false) };
        if expected.peer != self.rank {
            return receiving.read_step(self.segment.channel(expected.peer, self.rank), sink);
        }
        loopback.deliver(receiving.index, &expected, sink)?;
        receiving.advance();
        Ok(true)
    }

    /// Lets the caller stop a long wait. A signal handler that forks there may return in the child too, which must
    /// not take its parent's messages.
    fn checkpoint(&self) -> Result<()> {
        crate::scope::checkpoint()?;
        enforce!(
            self.segment.is_this_process(self.rank),
            PreconditionNotMet,
            "a forked child is not a rank of its parent's group"
        );
        Ok(())
    }
}

impl Transport for SharedMemory {
    fn position(&self) -> Position {
        Position { rank: self.rank, size: self.size }
    }

    fn name(&self) -> &'static str {
        "shared memory"
    }

    fn chunk_len(&self) -> usize {
        STEP
    }

    fn exchange(
        &mut self,
        sends: &[Outgoing],
        receives: &[Incoming],
        sink: Sink,
        timeout: Duration,
    ) -> Result<()> {
        let to_others = sends.iter().filter(|message| message.peer != self.rank);
        let mut unsent: Unsent = to_others.map(|message| Sending { message, done: 0 }).collect();
        let mut receiving = Receiving { messages: receives, index: 0, done: 0 };
        let mut loopback = Loopback::new(self.rank, sends);
        let mut backoff = Backoff::default();
        // Why the awaited rank will never answer, if the last look found that.
        let mut absence = None;
        loop {
            let has_sent = self.send_steps(&mut unsent);
            let has_received = self.receive_step(&mut receiving, &mut loopback, sink)?;
            let awaited = match (receiving.current(), unsent.first()) {
                (Some(incoming), _) => incoming,
                (None, Some(Sending { message, .. })) => {
                    Incoming { peer: message.peer, header: message.header }
                }
                (None, None) => return Ok(()),
            };
            if has_sent || has_received {
                backoff = Backoff::default();
                absence = None;
            } else if let Some(why) = absence {
                bail!(Unavailable, "{why}, so {} cannot complete", awaited.header);
            } else if let Some(waited) = backoff.pause() {
                // A rank may write its last message and then go, so one more look comes before the error.
                absence = self.segment.blame(awaited.peer);
                self.checkpoint()?;
                if waited > timeout {
                    return Err(timed_out(awaited.peer, awaited.header, timeout));
                }
            }
        }
    }

    fn abandon(&mut self) {
        if self.segment.is_this_process(self.rank) {
            self.segment.mark_failed(self.rank);
        }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if self.segment.is_this_process(self.rank) {
            self.segment.mark_exited(self.rank);
        }
    }
}
