//! The transport across hosts: whichever MPI started the job, loaded at run time.
//!
//! Only messages of bytes are used. That needs few of the constants that MPIs disagree on, and polling them
//! gives every wait a deadline.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::transport::{Backoff, Header, Sink, Transport, loop_back, timed_out};
use crate::{DType, DenseTensor, Result};

const LIBRARY_VARIABLE: &str = "OARLOCK_MPI_LIBRARY";
/// Counts are `int`s.
const MAX_MESSAGE: usize = 1 << 30;
/// What the others get before a rank that they needed leaves, and the launcher ends them.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);
const TIME_TO_SETTLE: Duration = Duration::from_millis(200);
const TIME_TO_FINALIZE: Duration = Duration::from_secs(60);
const HEADERS: c_int = 0x0a71;
const PAYLOADS: c_int = 0x0a72;

/// A pointer or an `int`, by implementation. The supported calling conventions pass either in a register.
type Handle = usize;
type Post = unsafe extern "C" fn(*mut c_void, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;

static FINALIZE: OnceLock<(u32, Mpi, unsafe extern "C" fn() -> c_int)> = OnceLock::new();
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub(super) struct Mpi {
    send: Post,
    receive: Post,
    test: unsafe extern "C" fn(*mut Handle, *mut c_int, *mut c_void) -> c_int,
    world: Handle,
    byte: Handle,
    rank: usize,
    size: usize,
}

fn check(call: &str, code: c_int) -> Result<()> {
    enforce!(code == 0, External, "{call} returned the error {code}");
    Ok(())
}

fn open() -> Result<Library> {
    let is_open_mpi = std::env::var_os("OMPI_COMM_WORLD_SIZE").is_some();
    let usual: &[&str] =
        if is_open_mpi { &["libmpi.so.40"] } else { &["libmpich.so.12", "libmpi.so.12", "libmpi_abi.so.1"] };
    let names = std::env::var(LIBRARY_VARIABLE)
        .map_or_else(|_| usual.iter().map(|&name| name.into()).collect(), |name| vec![name]);
    // SAFETY: it is the MPI whose launcher started this process. Its own plugins need its symbols global.
    let library =
        names.iter().find_map(|name| unsafe { Library::open(Some(&**name), RTLD_NOW | RTLD_GLOBAL) }.ok());
    library.ok_or_else(|| {
        error!(
            Unavailable,
            "mpiexec started this process, but none of {names:?} loads: set {LIBRARY_VARIABLE}"
        )
    })
}

/// Ranks take leave of each other first, so that one that still needs this rank gets an error at once.
///
/// After a failure the others are not in `MPI_Finalize`. Leaving without it makes the launcher end them.
extern "C" fn finalize_at_exit() {
    let Some(&(process, mut mpi, finalize)) = FINALIZE.get() else { return };
    if process != std::process::id() || HAS_FAILED.load(Relaxed) {
        return;
    }
    let sends: Vec<_> = (0..mpi.size).map(|peer| (peer, Header::FAREWELL, &[][..])).collect();
    let receives: Vec<_> = (0..mpi.size).map(|peer| (peer, Header::FAREWELL)).collect();
    if mpi.exchange(&sends, &receives, &mut |_, _, _| {}, Duration::MAX).is_err() {
        return std::thread::sleep(TIME_TO_REPORT);
    }
    // MPICH over TCP deadlocks if one rank starts to finalise while another still polls.
    std::thread::sleep(TIME_TO_SETTLE);
    let watchdog = || {
        std::thread::sleep(TIME_TO_FINALIZE);
        eprintln!(
            "oarlock: all ranks have finished, but MPI_Finalize did not return in {TIME_TO_FINALIZE:?}"
        );
        // SAFETY: this ends the process without running the exit handlers again.
        unsafe { libc::_exit(1) }
    };
    std::thread::Builder::new().spawn(watchdog).ok();
    // SAFETY: this process initialised MPI, and nothing uses it any more.
    unsafe { finalize() };
}

impl Mpi {
    pub fn start() -> Result<Self> {
        let library = std::mem::ManuallyDrop::new(open()?);
        macro_rules! function {
            ($name:literal: $($argument:ty),*) => {
                library.get::<unsafe extern "C" fn($($argument),*) -> c_int>($name).map(|symbol| *symbol)
                    .map_err(|_| error!(Unavailable, "the MPI library has no {}", $name))
            };
        }
        // SAFETY: the MPI standard fixes these signatures, and each ABI its constants.
        unsafe {
            let address = |name: &str| library.get::<*const ()>(name).ok().map(|symbol| *symbol as Handle);
            let (mut major, mut minor) = (-1, -1);
            function!("MPI_Abi_get_version": *mut c_int, *mut c_int)
                .map(|version| version(&raw mut major, &raw mut minor))
                .ok();
            // The world, the type of a byte, and the level at which threads take turns to call.
            let (world, byte, serialized) = match address("ompi_mpi_comm_world").zip(address("ompi_mpi_byte"))
            {
                Some((world, byte)) => (world, byte, 2),
                None if major > 0 => (0x101, 0x247, 2048),
                None => (0x4400_0000, 0x4c00_010d, 2),
            };
            let (mut is_started, mut provided, mut rank, mut size) = (0, 0, 0, 0);
            check("MPI_Initialized", function!("MPI_Initialized": *mut c_int)?(&raw mut is_started))?;
            if is_started == 0 {
                let init = function!("MPI_Init_thread": *mut c_void, *mut c_void, c_int, *mut c_int)?;
                check("MPI_Init_thread", init(null_mut(), null_mut(), serialized, &raw mut provided))?;
                enforce!(
                    provided >= serialized,
                    Unavailable,
                    "this MPI cannot be called from several threads in turn"
                );
            }
            check("MPI_Comm_rank", function!("MPI_Comm_rank": Handle, *mut c_int)?(world, &raw mut rank))?;
            check("MPI_Comm_size", function!("MPI_Comm_size": Handle, *mut c_int)?(world, &raw mut size))?;
            let mpi = Self {
                send: function!("MPI_Isend": *mut c_void, c_int, Handle, c_int, c_int, Handle, *mut Handle)?,
                receive: function!("MPI_Irecv": *mut c_void, c_int, Handle, c_int, c_int, Handle, *mut Handle)?,
                test: function!("MPI_Test": *mut Handle, *mut c_int, *mut c_void)?,
                world,
                byte,
                rank: rank as usize,
                size: size as usize,
            };
            if is_started == 0 {
                FINALIZE.set((std::process::id(), mpi, function!("MPI_Finalize":)?)).ok();
                libc::atexit(finalize_at_exit);
            }
            Ok(mpi)
        }
    }

    /// Sends and receives buffers of the transport's own, and returns those received.
    ///
    /// MPI cannot take a request back, so after a failure the buffers are leaked. That is why a caller's
    /// memory is never lent to it.
    fn round(
        &self,
        tag: c_int,
        sends: Vec<Message>,
        receives: Vec<Message>,
        timeout: Duration,
    ) -> Result<Vec<Message>> {
        let mut messages = std::mem::ManuallyDrop::new([receives, sends]);
        let mut requests = Vec::new();
        for (messages, (name, post)) in
            messages.iter_mut().zip([("MPI_Irecv", self.receive), ("MPI_Isend", self.send)])
        {
            for (peer, header, buffer) in messages {
                for part in buffer.bytes_mut()?.chunks_mut(MAX_MESSAGE) {
                    let (mut request, len) = (0, part.len() as c_int);
                    // SAFETY: the buffer stays where it is until the request is done.
                    check(name, unsafe {
                        post(
                            part.as_mut_ptr().cast(),
                            len,
                            self.byte,
                            *peer as c_int,
                            tag,
                            self.world,
                            &raw mut request,
                        )
                    })?;
                    requests.push((*peer, *header, request));
                }
            }
        }
        for (peer, header, mut request) in requests {
            let (mut backoff, mut is_done, mut status) = (Backoff::new(), 0, [0_u64; 8]);
            while is_done == 0 {
                // SAFETY: the request is live, and no MPI's status is larger than this.
                check("MPI_Test", unsafe {
                    (self.test)(&raw mut request, &raw mut is_done, status.as_mut_ptr().cast())
                })?;
                // Payloads move only while both sides poll, so only the wait for a header may sleep.
                let waited = if tag == HEADERS { backoff.pause() } else { backoff.pause_awake() };
                if is_done == 0 && waited.is_some_and(|waited| waited > timeout) {
                    return Err(timed_out(peer, header, timeout));
                }
            }
        }
        let [receives, _] = std::mem::ManuallyDrop::into_inner(messages);
        Ok(receives)
    }
}

type Message = (usize, Header, DenseTensor);

impl Transport for Mpi {
    fn position(&self) -> (usize, usize) {
        (self.rank, self.size)
    }

    fn name(&self) -> &'static str {
        "MPI"
    }

    fn piece(&self) -> usize {
        1 << 20
    }

    fn exchange(
        &mut self,
        sends: &[(usize, Header, &[u8])],
        receives: &[(usize, Header)],
        sink: Sink,
        timeout: Duration,
    ) -> Result<()> {
        let round = |tag,
                     outgoing: &dyn Fn(&Header, &[u8]) -> Result<DenseTensor>,
                     len: &dyn Fn(&Header) -> usize| {
            let sends = sends
                .iter()
                .filter(|send| send.0 != self.rank)
                .map(|&(peer, header, bytes)| Ok((peer, header, outgoing(&header, bytes)?)));
            let receives = receives.iter().filter(|receive| receive.0 != self.rank);
            let receives = receives
                .map(|&(peer, header)| Ok((peer, header, DenseTensor::zeros(DType::U8, &[len(&header)])?)));
            self.round(tag, sends.collect::<Result<_>>()?, receives.collect::<Result<_>>()?, timeout)
        };
        let copy = |bytes: &[u8]| DenseTensor::from_slice(&[bytes.len()], bytes);
        // The headers go first and alone, since MPI aborts on a message that is longer than expected.
        for (peer, expected, found) in
            round(HEADERS, &|header, _| copy(bytemuck::bytes_of(header)), &|_| size_of::<Header>())?
        {
            expected.expect(bytemuck::from_bytes(found.bytes()?), peer)?;
        }
        let mut payloads =
            round(PAYLOADS, &|_, bytes| copy(bytes), &|header| header.len as usize)?.into_iter();
        for (index, receive) in receives.iter().enumerate() {
            match (receive.0 != self.rank).then(|| payloads.next()).flatten() {
                Some((_, _, payload)) => sink(index, 0, payload.bytes()?),
                None => loop_back(self.rank, sends, receives, index, sink)?,
            }
        }
        Ok(())
    }

    fn abandon(&mut self) {
        HAS_FAILED.store(true, Relaxed);
    }
}
