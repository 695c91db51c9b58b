//! What a launcher has told this process about its job, through environment variables.

/// The variable that holds the path of the shared memory that `oarlock launch` made.
pub const GROUP_VARIABLE: &str = "OARLOCK_GROUP";

/// The value of an environment variable. An empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The value of an environment variable, if it is a number.
fn number(name: &str) -> Option<usize> {
    variable(name)?.trim().parse().ok()
}

/// The index that Paddle's launcher has selected for this rank among the devices of a kind.
pub(crate) fn selected_device(kind: &str) -> Option<u32> {
    number(&format!("FLAGS_selected_{kind}s")).map(|index| index as u32)
}

/// The program that started a job.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Launcher {
    /// `oarlock launch`, with the path of the shared memory that it made.
    Ours {
        path: String,
    },
    Mpi,
    /// Paddle's launcher or torchrun, with a name that all of the job's ranks have.
    Foreign {
        job: String,
    },
}

impl Launcher {
    /// A foreign launcher, whose job is named by the values of these variables.
    fn foreign(variables: &[&str]) -> Self {
        let values: Vec<_> = variables.iter().filter_map(|name| variable(name)).collect();
        Self::Foreign { job: values.join(" ") }
    }
}

/// The variables in which a launcher passes the fields of a [`Membership`].
struct Variables {
    rank: &'static str,
    size: &'static str,
    local_rank: &'static str,
    local_size: &'static str,
}

const OURS: Variables =
    Variables { rank: "RANK", size: "WORLD_SIZE", local_rank: "RANK", local_size: "WORLD_SIZE" };
const OPEN_MPI: Variables = Variables {
    rank: "OMPI_COMM_WORLD_RANK",
    size: "OMPI_COMM_WORLD_SIZE",
    local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
    local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
};
const MPICH: Variables = Variables {
    rank: "PMI_RANK",
    size: "PMI_SIZE",
    local_rank: "MPI_LOCALRANKID",
    local_size: "MPI_LOCALNRANKS",
};
const PADDLE: Variables = Variables {
    rank: "PADDLE_TRAINER_ID",
    size: "PADDLE_TRAINERS_NUM",
    local_rank: "PADDLE_LOCAL_RANK",
    local_size: "PADDLE_LOCAL_SIZE",
};
const TORCHRUN: Variables =
    Variables { rank: "RANK", size: "WORLD_SIZE", local_rank: "LOCAL_RANK", local_size: "LOCAL_WORLD_SIZE" };

/// This process's part in a job.
#[derive(Clone, Debug)]
pub struct Membership {
    /// Its number in the job.
    pub rank: usize,
    /// The number of the job's ranks.
    pub size: usize,
    /// Its number among the job's ranks on this host.
    pub local_rank: usize,
    /// The number of the job's ranks on this host.
    pub local_size: usize,
    pub(crate) launcher: Launcher,
}

impl Membership {
    /// This process's part, or nothing if no launcher has started it.
    pub fn from_environment() -> Option<Self> {
        if let Some(path) = variable(GROUP_VARIABLE) {
            return Self::read(&OURS, Launcher::Ours { path });
        }
        let paddle = || Launcher::foreign(&["PADDLE_MASTER", "PADDLE_TRAINER_ENDPOINTS"]);
        let torchrun = || Launcher::foreign(&["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"]);
        Self::read(&OPEN_MPI, Launcher::Mpi)
            .or_else(|| Self::read(&MPICH, Launcher::Mpi))
            .or_else(|| Self::read(&PADDLE, paddle()))
            .or_else(|| Self::read(&TORCHRUN, torchrun()))
    }

    /// Reads one launcher's variables. Without the local ones, all ranks are taken to be on this host.
    fn read(variables: &Variables, launcher: Launcher) -> Option<Self> {
        let rank = number(variables.rank)?;
        let size = number(variables.size)?;
        let local_rank = number(variables.local_rank).unwrap_or(rank);
        let local_size = number(variables.local_size).unwrap_or(size).max(1);
        Some(Self { rank, size, local_rank, local_size, launcher })
    }

    /// How many ranks have the cores that this one has. Open MPI may have bound each to its own.
    pub(crate) fn ranks_sharing_cores(&self) -> usize {
        let is_bound = self.launcher == Launcher::Mpi && variable("OMPI_MCA_orte_bound_at_launch").is_some();
        if is_bound { 1 } else { self.local_size }
    }
}
