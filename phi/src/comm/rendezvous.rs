//! How ranks on one host find their shared memory when no launcher of ours has made it.
//!
//! Rank 0 makes it, and tells its path to whoever connects to an abstract socket named after the job. The path
//! is no secret: only the same user can open it, and a rank refuses memory that is another user's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use super::backoff::{Backoff, timed_out};
use super::segment::Segment;
use super::shared::SharedMemory;
use crate::{Context, Result};

/// A path under `/proc` is never longer than this.
const MAX_PATH_LEN: u64 = 64;

/// Joins the shared memory of a job. Rank 0 returns once all the others have.
pub(super) fn meet(job: &str, rank: usize, size: usize, timeout: Duration) -> Result<SharedMemory> {
    if rank == 0 {
        serve_path(job, size, timeout)
    } else {
        SharedMemory::join(&fetch_path(job, timeout)?, rank, size)
    }
}

/// Where rank 0 of this user's job listens.
fn address(job: &str) -> Result<SocketAddr> {
    let mut name = DefaultHasher::new();
    job.hash(&mut name);
    rustix::process::geteuid().as_raw().hash(&mut name);
    Ok(SocketAddr::from_abstract_name(format!("oarlock-{:x}", name.finish()))?)
}

/// Waits a moment for a rank. It fails after the deadline, or if the caller asks to stop.
fn wait_for(peer: usize, backoff: &mut Backoff, timeout: Duration) -> Result<()> {
    if backoff.pause().is_some_and(|waited| waited > timeout) {
        return Err(timed_out(peer, "the process group", timeout));
    }
    crate::scope::checkpoint()
}

/// Asks rank 0 for the path of the shared memory.
fn fetch_path(job: &str, timeout: Duration) -> Result<String> {
    let address = address(job)?;
    let mut backoff = Backoff::default();
    let socket = loop {
        match UnixStream::connect_addr(&address) {
            Ok(socket) => break socket,
            Err(_) => wait_for(0, &mut backoff, timeout)?,
        }
    };
    socket.set_read_timeout(Some(timeout))?;
    let mut path = String::new();
    socket.take(MAX_PATH_LEN).read_to_string(&mut path)?;
    enforce!(path.starts_with("/proc/"), Unavailable, "rank 0 has exited before the process group was made");
    Ok(path)
}

/// Rank 0's part: makes the shared memory, and hands out its path until every rank has joined.
fn serve_path(job: &str, size: usize, timeout: Duration) -> Result<SharedMemory> {
    let listener = UnixListener::bind_addr(&address(job)?)
        .context(|| format!("another rank 0 may be running the job {job:?}"))?;
    listener.set_nonblocking(true)?;
    let segment = Segment::create()?;
    let path = segment.path();
    let memory = SharedMemory::join(&path, 0, size)?;
    let mut backoff = Backoff::default();
    for peer in 1..size {
        while !segment.has_seen(peer) {
            match listener.accept() {
                // A rank that has gone meanwhile is reported as absent.
                Ok((mut socket, _)) => _ = socket.write_all(path.as_bytes()),
                Err(_) => wait_for(peer, &mut backoff, timeout)?,
            }
        }
    }
    // Closing any descriptor of a file drops the process's locks on it, and the lock shows that rank 0 lives.
    std::mem::forget(segment);
    Ok(memory)
}
