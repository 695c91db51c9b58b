//! Collectives among the processes of a job.
//!
//! As in Paddle, each method takes its output first. Tensors count as flat lists of elements, and all those
//! of one call are at one place. On the host a collective is done when its method returns.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use phi::comm::ReduceOp;
use phi::comm::{self, Collective, Counts};
use phi::device::{Event, Stream};
use phi::{ContextPool, DenseTensor, Place, Result, enforce};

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
pub struct Task {
    /// It is absent for a collective on the host, which is done already.
    queued: Option<Queued>,
}

/// A collective that is queued on an accelerator.
struct Queued {
    /// Marks its end.
    done: Event,
    calculation: Stream,
}

impl Task {
    /// Makes the calculation stream wait for it, and not the host.
    pub fn wait(&self) -> Result<()> {
        match &self.queued {
            Some(Queued { done, calculation }) => calculation.wait_event(done),
            None => Ok(()),
        }
    }

    /// Makes the host wait for it.
    pub fn synchronize(&self) -> Result<()> {
        match &self.queued {
            Some(queued) => queued.done.synchronize(),
            None => Ok(()),
        }
    }

    /// Whether it is done.
    pub fn is_completed(&self) -> Result<bool> {
        match &self.queued {
            Some(queued) => queued.done.query(),
            None => Ok(true),
        }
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
        let counts = counts.map(|(received, sent)| Counts { sent: sent.into(), received: received.into() });
        self.start(Collective::AllToAll(counts), Some(output), Some(input), mode)
    }

    /// Sends a tensor, or a `part` of it. It may wait until the peer receives.
    pub fn send(&self, tensor: &Tensor, peer: usize, part: Option<Range<usize>>, mode: Mode) -> Result<Task> {
        let sends = self.part_for(peer, tensor, part)?;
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
        let receives = self.part_for(peer, tensor, part)?;
        self.start(Collective::PointToPoint { sends: Vec::new(), receives }, Some(tensor), None, mode)
    }

    /// The one transfer of a send or a receive. Without a `part`, it covers the whole tensor.
    fn part_for(&self, peer: usize, tensor: &Tensor, part: Option<Range<usize>>) -> Result<Vec<comm::Part>> {
        enforce!(peer != self.rank(), InvalidArgument, "rank {peer} cannot be its own peer");
        Ok(vec![(peer, part.unwrap_or(0..tensor.0.numel()))])
    }

    /// Carries out a collective on the host, or queues it on the tensors' accelerator.
    fn start(
        &self,
        collective: Collective,
        output: Option<&mut Tensor>,
        input: Option<&Tensor>,
        mode: Mode,
    ) -> Result<Task> {
        let operands = Operands {
            input: input.map(|tensor| &tensor.0),
            output: output.map(Tensor::make_writable).transpose()?,
        };
        let place = operands.iter().next().map_or(Place::Cpu, |tensor| tensor.place().clone());
        if place.is_accelerator() {
            return self.queue(&collective, operands, &place, mode);
        }
        for tensor in operands.iter() {
            tensor.wait(None)?;
        }
        self.0.run(&collective, operands.input, operands.output, None)?;
        Ok(Task { queued: None })
    }

    /// Queues a collective after the calculation so far, and after the work that is pending on its tensors.
    fn queue(
        &self,
        collective: &Collective,
        mut operands: Operands,
        place: &Place,
        mode: Mode,
    ) -> Result<Task> {
        let device = ContextPool::global().device(place)?;
        let calculation = device.stream()?;
        let stream = if mode == Mode::OnCalcStream { calculation.clone() } else { self.0.stream(device)? };
        if stream != calculation {
            stream.wait_event(&calculation.record_event()?)?;
        }
        for tensor in operands.iter() {
            tensor.wait(Some(&stream))?;
        }
        self.0.run(collective, operands.input, operands.output.as_deref_mut(), Some(&stream))?;
        for tensor in operands.iter() {
            tensor.record_pending(&stream);
        }
        let task = Task { queued: Some(Queued { done: stream.record_event()?, calculation }) };
        if mode == Mode::Sync {
            task.wait()?;
        }
        Ok(task)
    }
}

/// The tensors that this rank brings to a collective.
struct Operands<'a> {
    input: Option<&'a DenseTensor>,
    output: Option<&'a mut DenseTensor>,
}

impl Operands<'_> {
    /// Those that are present, the input first.
    fn iter(&self) -> impl Iterator<Item = &DenseTensor> {
        [self.input, self.output.as_deref()].into_iter().flatten()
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
