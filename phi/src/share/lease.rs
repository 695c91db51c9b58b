//! The receiver's end of the exchange with a sender's broker, and what they say to each other.
//!
//! A request is one byte and a handle. The reply is a block's size and place, with its descriptor if it is on
//! the host. The broker hangs up on a handle that it does not know.

use std::io::{ErrorKind, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use crate::{Place, Result};

/// A broker answers at once, unless its process is stopped, or has exited and left its socket to a child.
const PATIENCE: Duration = Duration::from_secs(20);
pub(super) const MAX_HANDLE: usize = 255;
/// A host handle starts with this many bytes that name its broker.
pub(super) const BROKER_ID: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Request {
    /// Uses up a message, and keeps the block until the connection is closed.
    Open,
    /// Keeps the block for one more message.
    Hold,
}

/// Where the broker of a handle listens. Paddle's tuples have room for a device's handle and nothing else,
/// so the address has to follow from that.
pub(super) fn address(place: &Place, handle: &[u8]) -> Result<SocketAddr> {
    let named_by = if *place == Place::Cpu { &handle[..BROKER_ID.min(handle.len())] } else { handle };
    // FNV-1a, since both processes must agree whatever built them.
    let hash = named_by.iter().fold(0x6c62272e07bb014262b821756295c58d_u128, |hash, &byte| {
        (hash ^ u128::from(byte)).wrapping_mul(0x1000000000000000000013b)
    });
    Ok(SocketAddr::from_abstract_name(format!("oarlock-tensor-{hash:032x}"))?)
}

/// Abstract sockets have no permissions, so each end checks the other.
pub(super) fn is_same_user(socket: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// A claim on another process's block. It ends however this process does.
pub(super) struct Lease {
    _connection: UnixStream,
    pub size: usize,
    pub file: Option<OwnedFd>,
}

impl Lease {
    pub fn take(request: Request, place: &Place, handle: &[u8]) -> Result<Self> {
        let stale =
            || error!(Unavailable, "the handle is stale: its sender has exited, or has let the tensor go");
        enforce!(
            (1..=MAX_HANDLE).contains(&handle.len()),
            InvalidArgument,
            "a handle cannot have {} bytes",
            handle.len()
        );
        let describe = |why: std::io::Error| match why.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => stale(),
            ErrorKind::WouldBlock => {
                error!(ExecutionTimeout, "the tensor's sender has not answered for {} s", PATIENCE.as_secs())
            }
            _ => why.into(),
        };
        let mut connection = UnixStream::connect_addr(&address(place, handle)?).map_err(describe)?;
        enforce!(is_same_user(&connection), PermissionDenied, "the tensor belongs to another user");
        connection.set_read_timeout(Some(PATIENCE))?;
        connection.write_all(&[&[request as u8], handle].concat()).map_err(describe)?;

        let (mut reply, mut space) = ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(
                &connection,
                &mut [IoSliceMut::new(&mut reply)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        });
        let len = received.map_err(|why| describe(why.into()))?.bytes;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        let (size, found) = reply[..len].split_first_chunk().ok_or_else(stale)?;
        let found = String::from_utf8_lossy(found);
        enforce!(
            found == place.to_string(),
            InvalidArgument,
            "the handle is of memory on {found}, not on {place}"
        );
        Ok(Self { _connection: connection, size: usize::from_ne_bytes(*size), file })
    }
}
