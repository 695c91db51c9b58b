//! Collectives among the processes of a job.
//!
//! As in Paddle, each method takes its output first. Tensors count as flat lists of elements, and all those
//! of one call are at one place. On the host a collective is done when its method returns.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use phi::comm::ReduceOp;
use phi::comm::{self, Collective};
use phi::device::{Event, Stream};
use phi::{ContextPool, Result, enforce};

use crate::Tensor;

/// The group of all the job's ranks. The first call waits for them; without a launcher there is only this one.
///
/// A `timeout` sets how long any wait for another rank may last. It starts as `OARLOCK_TIMEOUT` seconds, or
/// ten minutes.
pub fn init(timeout: Option<Duration>) -> Result<Group> {
    comm::world(timeout).map(Group)
}

/// This process's rank, if a launcher has started it. It waits for nothing.
pub fn launched_rank() -> Option<usize> {
    comm::Membership::from_environment().map(|member| member.rank)
}

/// How a collective on an accelerator is ordered with the [calculation stream](crate::device::Stream::current).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// It runs on the group's stream, and later calculation waits for it: Paddle's `sync_op`.
    #[default]
    Sync,
    /// It runs on the group's stream, and later calculation overlaps it until [`Task::wait`].
    Async,
    /// It is queued on the calculation stream: Paddle's `sync_op` with `use_calc_stream`.
    OnCalcStream,
}

/// A collective that has been started. Reading its tensors waits for it in any case.
pub struct Task(Option<(Event, Stream)>);

impl Task {
    /// Makes the calculation stream wait for it, and not the host.
    pub fn wait(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |(done, calculation)| calculation.wait_event(done))
    }

    /// Makes the host wait for it.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |(done, _)| done.synchronize())
    }

    /// Whether it is done.
    pub fn is_completed(&self) -> Result<bool> {
        self.0.as_ref().map_or(Ok(true), |(done, _)| done.query())
    }
}

/// Some ranks of a job, with numbers of their own. Clones are the same group.
#[derive(Clone)]
pub struct Group(Arc<comm::Group>);

impl Group {
    /// This process's number in it.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of its ranks.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// What carries its messages on the host: `shared memory`, `MPI`, or `none` for a process alone.
    pub fn transport(&self) -> &'static str {
        self.0.transport()
    }

    /// The group of these of its ranks, numbered in this order; nothing if this rank is not among them. It
    /// waits for no other rank.
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Option<Self>> {
        Ok(self.0.subgroup(ranks)?.map(|group| Self(Arc::new(group))))
    }

    /// Makes this the group that programs mean by a `ring_id`. Ring 0 is always the whole job.
    pub fn use_as_ring(&self, ring_id: i64) -> Result<()> {
        comm::set_ring(ring_id, self.0.clone())
    }

    /// Waits until every rank's host has called it.
    pub fn barrier(&self) -> Result<()> {
        self.0.run(&Collective::Barrier, None, None, None)
    }

    /// Combines every rank's tensor, in place.
    pub fn all_reduce(&self, tensor: &mut Tensor, op: ReduceOp, mode: Mode) -> Result<Task> {
        self.start(Collective::AllReduce(op), Some(tensor), None, mode)
    }

    /// Like [`Self::all_reduce`], but leaves the input as it is.
    pub fn all_reduce_into(
        &self,
        output: &mut Tensor,
        input: &Tensor,
        op: ReduceOp,
        mode: Mode,
    ) -> Result<Task> {
        self.start(Collective::AllReduce(op), Some(output), Some(input), mode)
    }

    /// Combines every rank's tensor into the root's. The others stay as they are.
    pub fn reduce(&self, tensor: &mut Tensor, root: usize, op: ReduceOp, mode: Mode) -> Result<Task> {
        self.start(Collective::Reduce(op, root), Some(tensor), None, mode)
    }

    /// Gives every rank the root's elements.
    pub fn broadcast(&self, tensor: &mut Tensor, root: usize, mode: Mode) -> Result<Task> {
        self.start(Collective::Broadcast(root), Some(tensor), None, mode)
    }

    /// Joins every rank's input, or a `part` of it.
    pub fn all_gather(
        &self,
        output: &mut Tensor,
        input: &Tensor,
        part: Option<Range<usize>>,
        mode: Mode,
    ) -> Result<Task> {
        self.start(Collective::AllGather(part), Some(output), Some(input), mode)
    }

    /// Combines every rank's input, and gives each rank its equal share of the result.
    pub fn reduce_scatter(
        &self,
        output: &mut Tensor,
        input: &Tensor,
        op: ReduceOp,
        mode: Mode,
    ) -> Result<Task> {
        self.start(Collective::ReduceScatter(op), Some(output), Some(input), mode)
    }

    /// Joins every rank's input at the root. Only the root needs an output.
    pub fn gather(
        &self,
        output: Option<&mut Tensor>,
        input: &Tensor,
        root: usize,
        mode: Mode,
    ) -> Result<Task> {
        self.start(Collective::Gather(root), output, Some(input), mode)
    }

    /// Gives each rank its equal share of the root's input. Only the root needs an input.
    pub fn scatter(
        &self,
        output: &mut Tensor,
        input: Option<&Tensor>,
        root: usize,
        mode: Mode,
    ) -> Result<Task> {
        self.start(Collective::Scatter(root), Some(output), input, mode)
    }

    /// Sends each rank a share of the input, and joins the shares received. `counts` has the elements from
    /// each rank and then those to each rank; without it all shares are equal.
    pub fn all_to_all(
        &self,
        output: &mut Tensor,
        input: &Tensor,
        counts: Option<(&[usize], &[usize])>,
        mode: Mode,
    ) -> Result<Task> {
        self.start(
            Collective::AllToAll(counts.map(|(received, sent)| [sent.into(), received.into()])),
            Some(output),
            Some(input),
            mode,
        )
    }

    /// Sends a tensor, or a `part` of it. It may wait until the peer receives.
    pub fn send(&self, tensor: &Tensor, peer: usize, part: Option<Range<usize>>, mode: Mode) -> Result<Task> {
        let sends = self.other(peer, tensor, part)?;
        self.start(Collective::PointToPoint { sends, receives: Vec::new() }, None, Some(tensor), mode)
    }

    /// Receives into a tensor, or into a `part` of it.
    pub fn recv(
        &self,
        tensor: &mut Tensor,
        peer: usize,
        part: Option<Range<usize>>,
        mode: Mode,
    ) -> Result<Task> {
        let receives = self.other(peer, tensor, part)?;
        self.start(Collective::PointToPoint { sends: Vec::new(), receives }, Some(tensor), None, mode)
    }

    fn other(&self, peer: usize, tensor: &Tensor, part: Option<Range<usize>>) -> Result<Vec<comm::Part>> {
        enforce!(peer != self.rank(), InvalidArgument, "rank {peer} cannot be its own peer");
        Ok(vec![(peer, part.unwrap_or(0..tensor.0.numel()))])
    }

    fn start(
        &self,
        collective: Collective,
        output: Option<&mut Tensor>,
        input: Option<&Tensor>,
        mode: Mode,
    ) -> Result<Task> {
        let (input, mut output) =
            (input.map(|tensor| &tensor.0), output.map(Tensor::make_writable).transpose()?);
        let Some(place) =
            input.or(output.as_deref()).map(|tensor| tensor.place()).filter(|place| place.is_accelerator())
        else {
            input.into_iter().chain(output.as_deref()).try_for_each(|tensor| tensor.wait(None))?;
            return self.0.run(&collective, input, output, None).map(|()| Task(None));
        };
        let device = ContextPool::global().device(place)?;
        let calculation = device.stream()?;
        let stream = if mode == Mode::OnCalcStream { calculation.clone() } else { self.0.stream(device)? };
        if stream != calculation {
            stream.wait_event(&calculation.record_event()?)?;
        }
        input.into_iter().chain(output.as_deref()).try_for_each(|tensor| tensor.wait(Some(&stream)))?;
        self.0.run(&collective, input, output.as_deref_mut(), Some(&stream))?;
        input.into_iter().chain(output.as_deref()).for_each(|tensor| tensor.record_pending(&stream));
        let task = Task(Some((stream.record_event()?, calculation)));
        if mode == Mode::Sync { task.wait().map(|()| task) } else { Ok(task) }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group(rank {} of {})", self.rank(), self.size())
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Task")
    }
}
