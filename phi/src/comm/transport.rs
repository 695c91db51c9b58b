//! Moving messages between ranks.

use std::fmt;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::collective::NAMES;
use crate::{DType, Error, Result};

/// What a message is part of. The receiver compares it with what it expects before it reads anything else.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub(super) group: u64,
    pub(super) collective: u64,
    /// Each of these three is one more than its number, or 0 if there is none.
    pub(super) dtype: u64,
    pub(super) reduction: u64,
    pub(super) root: u64,
    pub(super) elements: u64,
    /// The bytes that follow.
    pub(super) len: u64,
    pub(super) on_device: u64,
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbered = |number: u64| (number as usize).checked_sub(1);
        f.write_str(NAMES.get(self.collective as usize).unwrap_or(&"nothing known"))?;
        if let Some(name) =
            numbered(self.reduction).and_then(|op| ["sum", "max", "min", "product", "average"].get(op))
        {
            write!(f, " ({name})")?;
        }
        if let Some(dtype) = numbered(self.dtype).and_then(|dtype| DType::ALL.get(dtype)) {
            write!(f, " of {} {dtype}", self.elements)?;
        }
        numbered(self.root).map_or(Ok(()), |root| write!(f, " with root {root}"))?;
        f.write_str(if self.on_device == 0 { "" } else { " on a device" })
    }
}

impl Header {
    /// The last message of a rank, on a transport that has no other way to tell that it has gone.
    pub(super) const FAREWELL: Self = Self {
        collective: u64::MAX,
        group: 0,
        dtype: 0,
        reduction: 0,
        root: 0,
        elements: 0,
        len: 0,
        on_device: 0,
    };

    pub(super) fn expect(&self, found: &Self, peer: usize) -> Result<()> {
        enforce!(
            self == found || *found != Self::FAREWELL,
            Unavailable,
            "rank {peer} has exited, so {self} cannot complete"
        );
        enforce!(
            self.group == found.group,
            InvalidArgument,
            "rank {peer} is in another group's {found}, and this rank in {self}"
        );
        enforce!(
            self == found,
            InvalidArgument,
            "the ranks disagree: rank {peer} is in {found}, and this rank in {self}"
        );
        Ok(())
    }
}

/// Is given the bytes of a message in order: its index among the receives, an offset, and the bytes there.
/// Every piece but the last is a whole number of elements, and all are aligned.
pub type Sink<'a> = &'a mut dyn FnMut(usize, usize, &[u8]);

/// Ordered channels between every two ranks of a job.
pub trait Transport: Send {
    /// This process's rank, and the number of ranks.
    fn position(&self) -> (usize, usize);

    /// Its name, for people.
    fn name(&self) -> &'static str;

    /// The bytes of a large all-reduce that are best sent to a rank at once.
    fn piece(&self) -> usize;

    /// Sends and receives all at once, and gives the sink the received messages in the order listed. The
    /// `n`th message that a rank sends itself is the `n`th that it receives from itself. It fails if nothing
    /// moves for `timeout`.
    fn exchange(
        &mut self,
        sends: &[(usize, Header, &[u8])],
        receives: &[(usize, Header)],
        sink: Sink,
        timeout: Duration,
    ) -> Result<()>;

    /// Tells the others, if it can, that this rank will not go on.
    fn abandon(&mut self);
}

/// Hands the sink the message that a rank sends itself for `receives[index]`.
pub(super) fn loop_back(
    rank: usize,
    sends: &[(usize, Header, &[u8])],
    receives: &[(usize, Header)],
    index: usize,
    sink: Sink,
) -> Result<()> {
    let earlier = receives[..index].iter().filter(|receive| receive.0 == rank).count();
    let Some((_, header, bytes)) = sends.iter().filter(|send| send.0 == rank).nth(earlier) else {
        bail!(InvalidArgument, "rank {rank} receives from itself what it does not send")
    };
    receives[index].1.expect(header, rank).map(|()| sink(index, 0, bytes))
}

pub(super) fn timed_out(peer: usize, what: impl fmt::Display, timeout: Duration) -> Error {
    error!(
        ExecutionTimeout,
        "rank {peer} did not join {what} within {timeout:?}; OARLOCK_TIMEOUT sets this in seconds"
    )
}

/// Waiting that spins while an answer is likely soon, and then gives the core to the rank that is awaited.
pub(super) struct Backoff {
    rounds: u32,
    since: Option<std::time::Instant>,
}

impl Backoff {
    pub const fn new() -> Self {
        Self { rounds: 0, since: None }
    }

    /// Waits a moment without sleeping. Once the wait is long, tells how long it has been.
    pub fn pause_awake(&mut self) -> Option<Duration> {
        self.rounds = self.rounds.saturating_add(1);
        if self.rounds < 200 {
            std::hint::spin_loop();
            return None;
        }
        std::thread::yield_now();
        Some(self.since.get_or_insert_with(std::time::Instant::now).elapsed())
            .filter(|&waited| waited > Duration::from_millis(2))
    }

    /// Like [`Self::pause_awake`], but sleeps once the wait is long.
    pub fn pause(&mut self) -> Option<Duration> {
        self.pause_awake().inspect(|&waited| std::thread::sleep((waited / 50).min(Duration::from_millis(5))))
    }
}
