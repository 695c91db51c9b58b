//! How ranks on one host find their shared memory when no launcher of ours has made it.
//!
//! Rank 0 makes it, and tells its path to whoever connects to an abstract socket named after the job. The path
//! is no secret: only the same user can open it, and a rank refuses memory that is another user's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use super::shared::{Segment, SharedMemory};
use super::transport::{Backoff, timed_out};
use crate::{Context, Result};

pub(super) fn meet(job: &str, rank: usize, size: usize, timeout: Duration) -> Result<SharedMemory> {
    let mut name = DefaultHasher::new();
    // SAFETY: `geteuid` always succeeds.
    (job, unsafe { libc::geteuid() }).hash(&mut name);
    let address = SocketAddr::from_abstract_name(format!("oarlock-{:x}", name.finish()))?;
    let mut backoff = Backoff::new();
    let mut wait_for = |peer| match backoff.pause() {
        Some(waited) if waited > timeout => Err(timed_out(peer, "the process group", timeout)),
        _ => crate::scope::checkpoint(),
    };
    if rank > 0 {
        loop {
            let Ok(socket) = UnixStream::connect_addr(&address) else {
                wait_for(0)?;
                continue;
            };
            let mut path = String::new();
            socket.set_read_timeout(Some(timeout))?;
            socket.take(64).read_to_string(&mut path)?;
            enforce!(
                path.starts_with("/proc/"),
                Unavailable,
                "rank 0 has exited before the process group was made"
            );
            return SharedMemory::join(&path, rank, size);
        }
    }
    let listener = UnixListener::bind_addr(&address)
        .context(|| format!("another rank 0 may be running the job {job:?}"))?;
    listener.set_nonblocking(true)?;
    let segment = Segment::create()?;
    let memory = SharedMemory::join(&segment.path(), 0, size)?;
    while let Some(absent) = (1..size).find(|&peer| !memory.has_seen(peer)) {
        match listener.accept() {
            Ok((mut socket, _)) => drop(socket.write_all(segment.path().as_bytes())),
            Err(_) => wait_for(absent)?,
        }
    }
    // Closing any descriptor of a file drops the process's locks on it, and the lock shows that rank 0 lives.
    std::mem::forget(segment);
    Ok(memory)
}
