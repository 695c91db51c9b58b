//! The transport on one host: a ring buffer for each pair of ranks, in one anonymous file.
//!
//! The file has no name, so nothing outlives its last user. Ranks open it as `/proc/PID/fd/N`, which only its
//! owner's user may do. Each rank holds a lock on one byte of it, which the kernel drops however it ends.

use std::fs::{File, Permissions};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use memmap2::MmapRaw;

use super::transport::{Backoff, Header, Sink, Transport, loop_back, timed_out};
use crate::{Context, Result};

/// The most ranks on one host.
pub const MAX_RANKS: usize = 256;
/// Headers and messages start on a cache line.
const LINE: usize = 64;
const RING: usize = 512 << 10;
/// A message is published in steps of this size, so that reading overlaps writing. Smaller steps are slower.
const STEP: usize = 256 << 10;

const JOINED: u32 = 1;
const EXITED: u32 = 2;
const FAILED: u32 = 3;

#[repr(C, align(64))]
struct Member {
    state: AtomicU32,
    process: AtomicU32,
    size: AtomicUsize,
}

/// Counts bytes since the start. Two lines long, as processors fetch lines in pairs.
#[repr(C, align(128))]
struct Counter(AtomicUsize);

#[repr(C)]
struct Channel {
    written: Counter,
    read: Counter,
    ring: [u8; RING],
}

/// The shared file, mapped.
pub struct Segment {
    file: File,
    map: MmapRaw,
}

const MEMBERS: usize = MAX_RANKS * size_of::<Member>();

impl Segment {
    /// A new one, which lasts while this process or any rank has it.
    pub fn create() -> Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"oarlock-group".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(std::io::Error::last_os_error().into());
        }
        // SAFETY: the descriptor is new, and nothing else has it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_permissions(Permissions::from_mode(0o600))?;
        // Room for the most ranks costs nothing until it is touched, and saves agreeing on a size.
        file.set_len((MEMBERS + MAX_RANKS * MAX_RANKS * size_of::<Channel>()) as u64)?;
        Self::map(file, 0)
    }

    fn map(file: File, ranks: usize) -> Result<Self> {
        let (len, metadata) = (MEMBERS + ranks * ranks * size_of::<Channel>(), file.metadata()?);
        // SAFETY: `geteuid` always succeeds.
        let is_ours = metadata.uid() == unsafe { libc::geteuid() } && metadata.len() >= len as u64;
        enforce!(is_ours, PermissionDenied, "the shared memory is another user's, or not a process group's");
        Ok(Self { map: memmap2::MmapOptions::new().len(len).map_raw(&file)?, file })
    }

    /// What other processes open it by, while this one has it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    /// For a launcher: a rank that ends before it joins has no lock to lose.
    pub fn mark_exited(&self, rank: usize) {
        self.member(rank).state.fetch_max(EXITED, Release);
    }

    fn member(&self, rank: usize) -> &Member {
        assert!(rank < MAX_RANKS);
        // SAFETY: the members are mapped, and are atomics for which zeros are valid.
        unsafe { &*self.map.as_ptr().cast::<Member>().add(rank) }
    }

    /// Takes a rank's lock, or asks whether another process has it. Tells if it is then held.
    fn lock(&self, rank: usize, command: libc::c_int) -> bool {
        // SAFETY: zeros are valid for it, and `fcntl` writes only within it.
        unsafe {
            let mut lock = libc::flock {
                l_type: libc::F_WRLCK as _,
                l_start: rank as _,
                l_len: 1,
                ..std::mem::zeroed()
            };
            libc::fcntl(self.file.as_raw_fd(), command, &raw mut lock) == 0
                && lock.l_type != libc::F_UNLCK as libc::c_short
        }
    }
}

/// One rank's end of a segment.
pub struct SharedMemory {
    segment: Segment,
    rank: usize,
    size: usize,
}

/// How far a message has got: its header counts as a line of it.
type Progress = usize;

impl SharedMemory {
    /// Takes a rank's place. It does not wait for the others.
    pub fn join(path: &str, rank: usize, size: usize) -> Result<Self> {
        enforce!(
            rank < size && size <= MAX_RANKS,
            InvalidArgument,
            "rank {rank} of {size} is outside the limit of {MAX_RANKS} on a host"
        );
        let file = File::options()
            .read(true)
            .write(true)
            .open(path)
            .context(|| "while joining the process group".into())?;
        let segment = Segment::map(file, size)?;
        let member = segment.member(rank);
        enforce!(
            segment.lock(rank, libc::F_SETLK) && member.state.load(Acquire) == 0,
            InvalidArgument,
            "two processes claim to be rank {rank}"
        );
        member.process.store(std::process::id(), Relaxed);
        member.size.store(size, Relaxed);
        member.state.store(JOINED, Release);
        Ok(Self { segment, rank, size })
    }

    /// Whether a rank has joined, or has ended.
    pub(super) fn has_seen(&self, rank: usize) -> bool {
        self.segment.member(rank).state.load(Acquire) != 0
    }

    fn channel(&self, from: usize, to: usize) -> (&AtomicUsize, &AtomicUsize, *mut u8) {
        assert!(from < self.size && to < self.size);
        // SAFETY: the channel is mapped, and only its counters are borrowed.
        unsafe {
            let channel =
                self.segment.map.as_mut_ptr().add(MEMBERS).cast::<Channel>().add(from * self.size + to);
            (&(*channel).written.0, &(*channel).read.0, (&raw mut (*channel).ring).cast())
        }
    }

    /// Writes a step of a message if there is room.
    fn push(&self, (peer, header, bytes): &(usize, Header, &[u8]), done: &mut Progress) {
        let (written, read, ring) = self.channel(self.rank, *peer);
        let start = written.load(Relaxed);
        let (mut end, limit) = (start, (read.load(Acquire) + RING).min(start + STEP + LINE));
        while end < limit && *done < LINE + bytes.len() {
            let rest = if *done == 0 { bytemuck::bytes_of(header) } else { &bytes[*done - LINE..] };
            let len = rest.len().min(limit - end).min(RING - end % RING);
            // SAFETY: the range is inside the ring, and the reader has finished with it.
            unsafe { ring.add(end % RING).copy_from_nonoverlapping(rest.as_ptr(), len) };
            (end, *done) = (end + len.next_multiple_of(LINE), *done + len);
        }
        if end != start {
            written.store(end, Release);
        }
    }

    /// Reads a step of a message if one has come.
    fn pull(
        &self,
        &(peer, expected): &(usize, Header),
        done: &mut Progress,
        mut sink: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (written, read, ring) = self.channel(peer, self.rank);
        let (start, total) = (read.load(Relaxed), LINE + expected.len as usize);
        let (mut end, limit) = (start, written.load(Acquire).min(start + STEP + LINE));
        while end < limit && *done < total {
            let len = (if *done == 0 { LINE } else { total - *done }).min(limit - end).min(RING - end % RING);
            // SAFETY: the range is inside the ring, and the writer leaves it alone until it is marked as read.
            let bytes = unsafe { std::slice::from_raw_parts(ring.add(end % RING), len) };
            if *done == 0 {
                expected.expect(bytemuck::from_bytes(bytes), peer)?
            } else {
                sink(*done - LINE, bytes)
            }
            (end, *done) = (end + len.next_multiple_of(LINE), *done + len);
        }
        if end != start {
            read.store(end, Release);
        }
        Ok(())
    }

    /// Why a rank will never answer, if that is so.
    fn absence(&self, rank: usize) -> Option<String> {
        let member = self.segment.member(rank);
        match (member.state.load(Acquire), member.size.load(Relaxed)) {
            (0, _) => None,
            (FAILED, _) => Some(format!("rank {rank} has failed")),
            (JOINED, size) if size != self.size => {
                Some(format!("rank {rank} counts {size} ranks, not {}", self.size))
            }
            (JOINED, _)
                if member.process.load(Relaxed) == std::process::id()
                    || self.segment.lock(rank, libc::F_GETLK) =>
            {
                None
            }
            _ => Some(format!("rank {rank} has exited")),
        }
    }

    /// A rank that gave up may have done so because another has gone, and that one is the news.
    fn blame(&self, peer: usize) -> Option<String> {
        let (absence, is_failed) =
            (self.absence(peer)?, |rank| self.segment.member(rank).state.load(Acquire) == FAILED);
        let cause = (0..self.size)
            .filter(|&rank| is_failed(peer) && !is_failed(rank))
            .find_map(|rank| self.absence(rank));
        Some(cause.map_or(absence.clone(), |cause| format!("{cause}, and {absence}")))
    }
}

impl Transport for SharedMemory {
    fn position(&self) -> (usize, usize) {
        (self.rank, self.size)
    }

    fn name(&self) -> &'static str {
        "shared memory"
    }

    fn piece(&self) -> usize {
        STEP
    }

    fn exchange(
        &mut self,
        sends: &[(usize, Header, &[u8])],
        receives: &[(usize, Header)],
        sink: Sink,
        timeout: Duration,
    ) -> Result<()> {
        let mut sent: smallvec::SmallVec<[Progress; 8]> = smallvec::smallvec![0; sends.len()];
        let (mut index, mut received, mut backoff, mut farewell) = (0, 0, Backoff::new(), None);
        loop {
            let before = (sent.iter().sum::<usize>(), index, received);
            let is_pending = |sent: &[Progress], at: usize| {
                sends[at].0 != self.rank && sent[at] < LINE + sends[at].2.len()
            };
            for at in 0..sends.len() {
                if is_pending(&sent, at)
                    && !(0..at).any(|earlier| sends[earlier].0 == sends[at].0 && is_pending(&sent, earlier))
                {
                    self.push(&sends[at], &mut sent[at]);
                }
            }
            if let Some(receive) = receives.get(index) {
                if receive.0 == self.rank {
                    loop_back(self.rank, sends, receives, index, sink)?;
                } else {
                    self.pull(receive, &mut received, |offset, bytes| sink(index, offset, bytes))?;
                }
                if receive.0 == self.rank || received == LINE + receive.1.len as usize {
                    (index, received) = (index + 1, 0);
                }
            }
            let unsent =
                (0..sends.len()).find(|&at| is_pending(&sent, at)).map(|at| (sends[at].0, sends[at].1));
            let Some((peer, header)) = receives.get(index).copied().or(unsent) else { return Ok(()) };
            if before != (sent.iter().sum(), index, received) {
                (backoff, farewell) = (Backoff::new(), None);
            } else if let Some(why) = farewell {
                bail!(Unavailable, "{why}, so {header} cannot complete");
            } else if let Some(waited) = backoff.pause() {
                // A rank may write its last message and then go, so one more look comes before the error.
                farewell = self.blame(peer);
                crate::scope::checkpoint()?;
                if waited > timeout {
                    return Err(timed_out(peer, header, timeout));
                }
            }
        }
    }

    fn abandon(&mut self) {
        self.segment.member(self.rank).state.store(FAILED, Release);
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if self.segment.member(self.rank).process.load(Relaxed) == std::process::id() {
            self.segment.mark_exited(self.rank);
        }
    }
}
