//! The transport across hosts: whichever MPI started the job, loaded at run time.
//!
//! Only messages of bytes are used. That needs few of the constants that MPIs disagree on, and polling them
//! gives every wait a deadline.

mod library;
mod transport;

pub(super) use transport::Mpi;
