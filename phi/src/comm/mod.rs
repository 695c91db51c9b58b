//! Process groups.
//!
//! A [`Transport`] only moves messages between ranks: through shared memory on one host, or MPI across hosts.
//! Every collective on host memory is built on that once, so both give the same bits. A collective on an
//! accelerator goes to that device's own communicator.

mod collective;
mod device;
mod environment;
mod group;
mod host;
#[cfg(target_os = "linux")]
mod mpi;
mod reduce;
#[cfg(target_os = "linux")]
mod rendezvous;
#[cfg(target_os = "linux")]
pub mod shared;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod transport;

pub use collective::{Collective, Part, ReduceOp};
pub use device::{Communicator, Message, Primitive};
pub use environment::{GROUP_VARIABLE, Membership, default_timeout, local_index, ring, set_ring, world};
pub use group::Group;
pub use transport::Transport;
