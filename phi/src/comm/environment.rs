//! What a launcher has told this process, and the groups that follow from it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::transport::{Header, Sink, loop_back};
use super::{Collective, Group, Transport};
use crate::{Backend, ContextPool, Place, Result};

/// Holds the path of the shared memory that `oarlock launch` made.
pub const GROUP_VARIABLE: &str = "OARLOCK_GROUP";
const TIMEOUT_VARIABLE: &str = "OARLOCK_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// The groups that programs name by `ring_id`. Ring 0 is the whole job.
static RINGS: Mutex<BTreeMap<i64, Arc<Group>>> = Mutex::new(BTreeMap::new());

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn number(names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| variable(name)?.trim().parse().ok())
}

#[derive(Clone, Debug, PartialEq)]
enum Launcher {
    Ours(String),
    Mpi,
    /// Paddle's or torchrun, with a name that all of a job's ranks have.
    Foreign(String),
}

/// This process's part in a job.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Membership {
    pub rank: usize,
    pub size: usize,
    /// Its number among the job's ranks on this host, and how many those are.
    pub local: (usize, usize),
    launcher: Launcher,
}

impl Membership {
    /// Nothing if no launcher has started this process.
    pub fn from_environment() -> Option<Self> {
        let position = |rank, size| number(&[rank]).zip(number(&[size]));
        let job = |names: &[&str]| {
            Launcher::Foreign(names.iter().filter_map(|name| variable(name)).collect::<Vec<_>>().join(" "))
        };
        let (launcher, (rank, size), [local_rank, local_size]) = if let Some(path) = variable(GROUP_VARIABLE)
        {
            (Launcher::Ours(path), position("RANK", "WORLD_SIZE")?, ["RANK", "WORLD_SIZE"])
        } else if let Some(found) = position("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE") {
            (Launcher::Mpi, found, ["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"])
        } else if let Some(found) = position("PMI_RANK", "PMI_SIZE") {
            (Launcher::Mpi, found, ["MPI_LOCALRANKID", "MPI_LOCALNRANKS"])
        } else if let Some(found) = position("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM") {
            (
                job(&["PADDLE_MASTER", "PADDLE_TRAINER_ENDPOINTS"]),
                found,
                ["PADDLE_LOCAL_RANK", "PADDLE_LOCAL_SIZE"],
            )
        } else {
            (
                job(&["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"]),
                position("RANK", "WORLD_SIZE")?,
                ["LOCAL_RANK", "LOCAL_WORLD_SIZE"],
            )
        };
        Some(Self {
            rank,
            size,
            local: (number(&[local_rank]).unwrap_or(rank), number(&[local_size]).unwrap_or(size).max(1)),
            launcher,
        })
    }

    /// How many ranks have the cores that this one has. Open MPI may have bound each to its own.
    pub(crate) fn ranks_sharing_cores(&self) -> usize {
        if self.launcher == Launcher::Mpi && variable("OMPI_MCA_orte_bound_at_launch").is_some() {
            1
        } else {
            self.local.1
        }
    }

    #[cfg(target_os = "linux")]
    fn connect(self, timeout: Duration) -> Result<Box<dyn Transport>> {
        let Self { rank, size, local: (_, local_size), launcher } = self;
        enforce!(rank < size, InvalidArgument, "the environment says that this is rank {rank} of {size}");
        let transport: Box<dyn Transport> = match launcher {
            Launcher::Mpi => Box::new(super::mpi::Mpi::start()?),
            Launcher::Ours(path) => Box::new(super::shared::SharedMemory::join(&path, rank, size)?),
            Launcher::Foreign(job) => {
                enforce!(
                    local_size == size,
                    Unimplemented,
                    "only {local_size} of {size} ranks are on this host: start such a job with mpiexec"
                );
                enforce!(
                    !job.is_empty(),
                    InvalidArgument,
                    "the job has no name: set MASTER_PORT or PADDLE_MASTER"
                );
                Box::new(super::rendezvous::meet(&job, rank, size, timeout)?)
            }
        };
        let found = transport.position();
        enforce!(
            found == (rank, size),
            Unavailable,
            "the MPI library is not its launcher's: it sees rank {} of {}",
            found.0,
            found.1
        );
        Ok(transport)
    }

    #[cfg(not(target_os = "linux"))]
    fn connect(self, _: Duration) -> Result<Box<dyn Transport>> {
        bail!(Unimplemented, "process groups need Linux")
    }
}

/// A job of one process.
struct Alone;

impl Transport for Alone {
    fn position(&self) -> (usize, usize) {
        (0, 1)
    }

    fn name(&self) -> &'static str {
        "none"
    }

    fn piece(&self) -> usize {
        1 << 20
    }

    fn exchange(
        &mut self,
        sends: &[(usize, Header, &[u8])],
        receives: &[(usize, Header)],
        sink: Sink,
        _: Duration,
    ) -> Result<()> {
        (0..receives.len()).try_for_each(|index| loop_back(0, sends, receives, index, sink))
    }

    fn abandon(&mut self) {}
}

/// The deadline that `OARLOCK_TIMEOUT` gives in seconds, or ten minutes.
pub fn default_timeout() -> Result<Duration> {
    let Some(text) = variable(TIMEOUT_VARIABLE) else { return Ok(DEFAULT_TIMEOUT) };
    let timeout = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|timeout| !timeout.is_zero());
    timeout.ok_or_else(|| error!(InvalidArgument, "{TIMEOUT_VARIABLE} is {text:?}, not a number of seconds"))
}

/// The group of all ranks. The first call waits for them; without a launcher there is only this one.
pub fn world(timeout: Option<Duration>) -> Result<Arc<Group>> {
    let mut rings = crate::lock(&RINGS);
    if let Some(world) = rings.get(&0) {
        timeout.into_iter().for_each(|timeout| world.set_timeout(timeout));
        return Ok(world.clone());
    }
    let timeout = timeout.map_or_else(default_timeout, Ok)?;
    let transport =
        Membership::from_environment().map_or(Ok(Box::new(Alone) as _), |member| member.connect(timeout))?;
    let world = rings.entry(0).or_insert(Arc::new(Group::new(transport, timeout)));
    world.run(&Collective::Barrier, None, None, None).map(|()| world.clone())
}

/// Makes a group the one that programs mean by a `ring_id` other than 0.
pub fn set_ring(id: i64, group: Arc<Group>) -> Result<()> {
    enforce!(id != 0, InvalidArgument, "ring 0 is always the whole job");
    crate::lock(&RINGS).insert(id, group);
    Ok(())
}

/// The group that a program means by a `ring_id`.
pub fn ring(id: i64) -> Result<Arc<Group>> {
    if let Some(group) = crate::lock(&RINGS).get(&id) {
        return Ok(group.clone());
    }
    enforce!(id == 0, PreconditionNotMet, "the program uses ring {id}, and no group has been made for it");
    // Running one rank's part alone would give a wrong answer that looks right.
    let is_rank = Membership::from_environment().is_some();
    enforce!(
        is_rank,
        PreconditionNotMet,
        "the program is one rank's part of a job: start it with `oarlock launch` or mpiexec"
    );
    world(None)
}

/// This rank's device among those of the kind of `first`: the one that Paddle's launcher selected, or else one
/// by its number on this host.
pub fn local_index(kind: &str, first: &Place) -> u32 {
    let Some(Membership { local: (rank, _), .. }) = Membership::from_environment() else { return 0 };
    let selected = number(&[&format!("FLAGS_selected_{kind}s")]).map(|index| index as u32);
    selected.unwrap_or_else(|| {
        let places =
            ContextPool::global().places().into_iter().filter(|place| Backend::from(place) == first.into());
        let indices: Vec<_> = places.filter_map(|place| place.index()).collect();
        indices.get(rank % indices.len().max(1)).copied().unwrap_or(0)
    })
}
