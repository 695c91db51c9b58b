//! A group of ranks, and its communication context on each accelerator.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::device::{Communicator, Launch, Message};
use super::host::Exchange;
use super::{Collective, Part, Transport, reduce};
use crate::device::{Device, Event, Priority, Stream, copy};
use crate::{DType, DenseTensor, Error, Place, Result, lock};

/// What the groups of a job share. They take turns on it.
struct Link {
    transport: Mutex<(Box<dyn Transport>, Option<Error>)>,
    name: &'static str,
    process: u32,
    timeout_nanoseconds: AtomicU64,
}

/// Some ranks of a job, with numbers of their own.
pub struct Group {
    link: Arc<Link>,
    members: Vec<usize>,
    rank: usize,
    id: u64,
    contexts: Mutex<HashMap<Place, Arc<CommContext>>>,
}

/// What a group has on one accelerator.
struct CommContext {
    communicator: Box<dyn Communicator>,
    stream: Stream,
    /// After the latest collective. Whatever their streams, a communicator's collectives go in one order.
    latest: Mutex<Event>,
}

impl Group {
    /// All the ranks of a transport.
    pub fn new(transport: Box<dyn Transport>, timeout: Duration) -> Self {
        let ((rank, size), name) = (transport.position(), transport.name());
        let link = Link {
            transport: Mutex::new((transport, None)),
            name,
            process: std::process::id(),
            timeout_nanoseconds: 0.into(),
        };
        let group = Self {
            link: Arc::new(link),
            members: (0..size).collect(),
            rank,
            id: 0,
            contexts: Mutex::default(),
        };
        group.set_timeout(timeout);
        group
    }

    /// The group of these of its ranks, numbered in this order; nothing if this rank is not among them.
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Option<Self>> {
        let is_valid = |(index, rank): (usize, &usize)| *rank < self.size() && !ranks[..index].contains(rank);
        enforce!(
            ranks.iter().enumerate().all(is_valid),
            InvalidArgument,
            "{ranks:?} are not different ranks among {}",
            self.size()
        );
        let (members, mut id) =
            (ranks.iter().map(|&rank| self.members[rank]).collect::<Vec<_>>(), DefaultHasher::new());
        members.hash(&mut id);
        let rank = ranks.iter().position(|&rank| rank == self.rank);
        Ok(rank.map(|rank| Self {
            link: self.link.clone(),
            members,
            rank,
            id: id.finish(),
            contexts: Mutex::default(),
        }))
    }

    /// This process's number in it.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of its ranks.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The name of what carries its messages between hosts' memories.
    pub fn transport(&self) -> &'static str {
        self.link.name
    }

    /// Sets how long the job's groups wait for a rank.
    pub fn set_timeout(&self, timeout: Duration) {
        self.link.timeout_nanoseconds.store(timeout.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    /// The stream on which its collectives overlap other work on a device. The first call for a device
    /// involves every rank.
    pub fn stream(&self, device: &'static Device) -> Result<Stream> {
        Ok(self.context(device)?.stream.clone())
    }

    /// Carries out a collective. Without an input, the output is one too.
    ///
    /// On the host it is done on return. On an accelerator it is queued on `stream`, which then holds both
    /// tensors; the ranks' hosts still meet first, so that one that is absent or disagrees is noticed.
    pub fn run(
        &self,
        collective: &Collective,
        input: Option<&DenseTensor>,
        output: Option<&mut DenseTensor>,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let Some(first) = input.or(output.as_deref()) else {
            return self.run_on_bytes(collective, DType::U8, None, &mut []);
        };
        let (dtype, place, read) = (first.dtype(), first.place().clone(), first.numel());
        if let Some(output) = &output {
            enforce_eq!(
                output.dtype(),
                dtype,
                InvalidArgument,
                "the output of {} has the wrong type",
                collective.name()
            );
            enforce_eq!(
                *output.place(),
                place,
                InvalidArgument,
                "the output of {} is at the wrong place",
                collective.name()
            );
        }
        if !place.is_accelerator() {
            let (input, output) =
                (input.map(DenseTensor::bytes).transpose()?, output.map(DenseTensor::bytes_mut).transpose()?);
            return self.run_on_bytes(collective, dtype, input, output.unwrap_or_default());
        }
        let mut output = output;
        enforce!(
            output.as_mut().is_none_or(|output| output.is_writable()),
            PreconditionNotMet,
            "the output is shared"
        );
        let routes =
            self.routes(collective, dtype, [read, output.as_ref().map_or(0, |output| output.numel())])?;
        let Some(stream) = stream.filter(|stream| *stream.device().place() == place) else {
            bail!(InvalidArgument, "a collective on {place} needs a stream there")
        };
        let context = self.context(stream.device())?;
        if collective.reduction().is_some_and(|op| !context.communicator.reduces(dtype, op)) {
            return self.run_through_host(collective, input, output, stream);
        }
        let latest = lock(&context.latest);
        self.exchange(collective, dtype, |exchange| exchange.agree(routes.clone()))?;
        stream.wait_event(&latest)?;
        let tensors = [input.or(output.as_deref()), output.as_deref().or(input)];
        let [from, to] = tensors.map(|tensor| tensor.map_or(Ok(std::ptr::null_mut()), DenseTensor::address));
        let whole = Message { from: from?.cast(), to: to?.cast(), count: 0, dtype, stream: stream.handle() };
        let launch = Launch { collective, routes: &routes, rank: self.rank, whole };
        // SAFETY: the routes were checked against the tensors, which are on this device and are held below.
        let launched =
            stream.device().call(|_, _| unsafe { launch.queue(stream.device(), &*context.communicator) });
        tensors.into_iter().flatten().for_each(|tensor| tensor.record_stream(stream));
        launched.and_then(|()| latest.record(stream))
    }

    fn run_through_host(
        &self,
        collective: &Collective,
        input: Option<&DenseTensor>,
        output: Option<&mut DenseTensor>,
        stream: &Stream,
    ) -> Result<()> {
        stream.synchronize()?;
        let fetch =
            |tensor: Option<&DenseTensor>| tensor.map(|tensor| tensor.copy_to(&Place::Cpu, None)).transpose();
        let (input, mut result) = (fetch(input)?, fetch(output.as_deref())?);
        self.run(collective, input.as_ref(), result.as_mut(), None)?;
        output.zip(result).map_or(Ok(()), |(output, result)| copy(output, &result, Some(stream)))
    }

    /// Like [`Self::run`] on host memory that is aligned for `dtype`.
    pub fn run_on_bytes(
        &self,
        collective: &Collective,
        dtype: DType,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        let routes = self.routes(
            collective,
            dtype,
            [input.unwrap_or(output).len(), output.len()].map(|len| len / dtype.size()),
        )?;
        self.exchange(collective, dtype, |exchange| exchange.run(routes, input, output))
    }

    fn routes(&self, collective: &Collective, dtype: DType, lens: [usize; 2]) -> Result<[Vec<Part>; 2]> {
        collective.reduction().map_or(Ok(()), |_| reduce::check(dtype))?;
        collective.routes(self.rank, self.size(), lens)
    }

    /// After a failure the channels are out of step, so every later collective fails too.
    fn exchange(
        &self,
        collective: &Collective,
        dtype: DType,
        work: impl FnOnce(&mut Exchange) -> Result<()>,
    ) -> Result<()> {
        enforce!(
            self.link.process == std::process::id(),
            PreconditionNotMet,
            "a forked child is not a rank of its parent's group"
        );
        let (transport, failure) = &mut *lock(&self.link.transport);
        if let Some(earlier) = failure {
            return Err(earlier.clone().context("in an earlier collective, which ended the process group"));
        }
        let (members, timeout) =
            (&self.members[..], Duration::from_nanos(self.link.timeout_nanoseconds.load(Relaxed)));
        let outcome = work(&mut Exchange {
            transport: &mut **transport,
            members,
            rank: self.rank,
            group: self.id,
            timeout,
            collective,
            dtype,
        });
        outcome.inspect_err(|error| {
            transport.abandon();
            *failure = Some(error.clone());
        })
    }

    fn context(&self, device: &'static Device) -> Result<Arc<CommContext>> {
        let mut contexts = lock(&self.contexts);
        if let Some(context) = contexts.get(device.place()) {
            return Ok(context.clone());
        }
        let mut id = device.call(|driver, _| driver.communicator_id(self.rank == 0))?;
        self.run_on_bytes(&Collective::Broadcast(0), DType::U8, None, &mut id)?;
        let communicator = device.call(|_, _| device.driver().communicator(&id, self.rank, self.size()))?;
        let context = CommContext {
            communicator,
            stream: Stream::new(device, Priority::High)?,
            latest: Event::new(device)?.into(),
        };
        Ok(contexts.entry(device.place().clone()).or_insert(Arc::new(context)).clone())
    }
}
