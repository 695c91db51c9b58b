//! What a process has shared and opened, and the thread that serves its receivers.

use std::collections::HashMap;
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::lease::{BROKER_ID, MAX_HANDLE, Request, address, is_same_user};
use super::{Backing, Share};
use crate::memory::Allocation;
use crate::{Context, Place, Result, lock};

/// Never freed. A forked child makes its own, since it has neither the thread nor a right to the locks.
static CURRENT: AtomicPtr<Broker> = AtomicPtr::new(std::ptr::null_mut());

pub(super) struct Broker {
    process: u32,
    id: [u8; BROKER_ID],
    exports: Mutex<HashMap<Vec<u8>, Export>>,
    imports: Mutex<HashMap<Vec<u8>, Weak<Allocation>>>,
    /// Made at the first export.
    server: OnceLock<Result<Server>>,
}

struct Server {
    /// Writing to it makes the thread look at the exports again.
    bell: UnixStream,
}

struct Export {
    block: Weak<Allocation>,
    /// One for each that has not been opened.
    messages: Vec<Arc<Allocation>>,
    /// A device's block has an address of its own.
    listener: Option<Arc<UnixListener>>,
}

struct Client {
    socket: UnixStream,
    /// What it has opened. It is released when the client hangs up.
    block: Option<Arc<Allocation>>,
}

pub(super) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(std::io::Error::from)?;
    Ok(bytes)
}

fn listen(place: &Place, handle: &[u8]) -> Result<Arc<UnixListener>> {
    let listener =
        UnixListener::bind_addr(&address(place, handle)?).context(|| "while sharing a tensor".into())?;
    listener.set_nonblocking(true)?;
    Ok(Arc::new(listener))
}

impl Broker {
    fn current() -> Option<&'static Self> {
        // SAFETY: it is null or a leaked box.
        unsafe { CURRENT.load(SeqCst).as_ref() }.filter(|broker| broker.process == std::process::id())
    }

    pub fn get() -> Result<&'static Self> {
        loop {
            let seen = CURRENT.load(SeqCst);
            if let Some(broker) = Self::current() {
                return Ok(broker);
            }
            let (exports, imports, server) = Default::default();
            let fresh =
                Box::new(Self { process: std::process::id(), id: random()?, exports, imports, server });
            let _ = CURRENT.compare_exchange(seen, Box::into_raw(fresh), SeqCst, SeqCst);
        }
    }

    pub fn wake_if_running() {
        if let Some(Ok(server)) = Self::current().and_then(|broker| broker.server.get()) {
            // If the socket is full, the thread is about to wake anyway.
            let _ = (&server.bell).write(&[0]);
        }
    }

    pub fn host_handle(&self, segment: impl AsRef<[u8]>) -> Vec<u8> {
        [&self.id, segment.as_ref()].concat()
    }

    /// Keeps a block until one more receiver has opened it.
    pub fn hold(&'static self, place: &Place, handle: &[u8], block: &Arc<Allocation>) -> Result<()> {
        self.server.get_or_init(|| self.start()).as_ref().map_err(Clone::clone)?;
        let mut exports = lock(&self.exports);
        let (messages, mut listener) =
            exports.remove(handle).map(|old| (old.messages, old.listener)).unwrap_or_default();
        if listener.is_none() && *place != Place::Cpu {
            listener = Some(listen(place, handle)?);
            Self::wake_if_running();
        }
        let mut export = Export { block: Arc::downgrade(block), messages, listener };
        export.messages.push(block.clone());
        exports.insert(handle.to_vec(), export);
        Ok(())
    }

    pub fn exported(&self, handle: &[u8]) -> Option<Arc<Allocation>> {
        lock(&self.exports).get(handle)?.block.upgrade()
    }

    pub fn import_once(
        &self,
        handle: &[u8],
        open: impl FnOnce() -> Result<Allocation>,
    ) -> Result<Arc<Allocation>> {
        let mut imports = lock(&self.imports);
        if let Some(block) = imports.get(handle).and_then(Weak::upgrade) {
            return Ok(block);
        }
        let block = Arc::new(open()?);
        imports.retain(|_, block| block.strong_count() > 0);
        imports.insert(handle.to_vec(), Arc::downgrade(&block));
        Ok(block)
    }

    fn start(&'static self) -> Result<Server> {
        let ((bell, ear), listener) = (UnixStream::pair()?, listen(&Place::Cpu, &self.id)?);
        [&bell, &ear].into_iter().try_for_each(|end| end.set_nonblocking(true))?;
        std::thread::Builder::new()
            .name("oarlock-broker".into())
            .spawn(move || self.serve(&ear, &listener))?;
        Ok(Server { bell })
    }

    fn serve(&self, mut ear: &UnixStream, for_host: &Arc<UnixListener>) {
        let mut clients = Vec::<Client>::new();
        loop {
            let mut exports = lock(&self.exports);
            exports.retain(|_, export| export.block.strong_count() > 0);
            let own = exports.values().filter_map(|export| export.listener.as_ref());
            let listeners: Vec<_> = own.chain([for_host]).cloned().collect();
            drop(exports);

            let sockets = clients.iter().map(|client| client.socket.as_fd());
            let sockets = sockets.chain(listeners.iter().map(AsFd::as_fd)).chain([ear.as_fd()]);
            let mut watched: Vec<_> =
                sockets.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)).collect();
            let _ = rustix::event::poll(&mut watched, None);
            let mut is_ready =
                watched.iter().map(|socket| !socket.revents().is_empty()).collect::<Vec<_>>().into_iter();

            let _ = ear.read(&mut [0; 256]);
            clients.retain_mut(|client| is_ready.next() != Some(true) || self.answer(client).is_some());
            for (listener, _) in listeners.iter().zip(is_ready).filter(|pair| pair.1) {
                match listener.accept() {
                    Ok((socket, _)) if is_same_user(&socket) => clients.push(Client { socket, block: None }),
                    Ok(_) => {}
                    // Descriptors have run out, and the listener stays ready.
                    Err(_) => std::thread::sleep(Duration::from_millis(10)),
                }
            }
        }
    }

    /// Nothing if the connection is over.
    fn answer(&self, client: &mut Client) -> Option<()> {
        let mut request = [0; 1 + MAX_HANDLE];
        let len = client.socket.read(&mut request).ok()?;
        let (&kind, handle) = request[..len].split_first().filter(|_| client.block.is_none())?;
        let mut exports = lock(&self.exports);
        let export = exports.get_mut(handle)?;
        let block = client.block.insert(export.block.upgrade()?);
        let opened = if kind == Request::Open as u8 { export.messages.pop() } else { None };
        export.messages.extend((kind == Request::Hold as u8).then(|| block.clone()));
        drop(exports);
        drop(opened);

        let file = match block.share.get() {
            Some(Share { backing: Backing::Segment(segment), .. }) => Some(segment.file.as_fd()),
            _ => None,
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let reply = [&block.size().to_ne_bytes(), block.place().to_string().as_bytes()].concat();
        rustix::net::sendmsg(&client.socket, &[IoSlice::new(&reply)], &mut control, SendFlags::NOSIGNAL)
            .ok()
            .map(drop)
    }
}
