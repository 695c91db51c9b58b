//! Paddle's two ways to share a host tensor: by the name of a POSIX shared-memory object, or by a descriptor
//! that the caller delivers. Paddle itself can be at the other end.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use rustix::fs::Mode;
use rustix::shm::{self, OFlags};

use super::View;
use super::segment::{Segment, adopt};
use crate::{Context, DenseTensor, Result, lock};

const PREFIX: &str = "/paddle_";

/// The names that this process has made and not seen removed.
static MADE: Mutex<Vec<Name>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq)]
pub(super) struct Name {
    text: String,
    /// A forked child inherits the mapping, but not the reference that was counted for it.
    process: u32,
}

impl Drop for Segment {
    fn drop(&mut self) {
        if let Some(name) = self.name.as_ref().filter(|name| name.process == std::process::id())
            && self.header().references.fetch_sub(1, SeqCst) <= 1
        {
            let _ = shm::unlink(&name.text);
            lock(&MADE).retain(|made| made != name);
        }
    }
}

fn create(bytes: &[u8]) -> Result<Segment> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let (process, random) = (std::process::id(), u32::from_ne_bytes(super::broker::random()?));
    let name = Name { text: format!("{PREFIX}{process}_{}_{random}", COUNT.fetch_add(1, SeqCst)), process };
    let file = shm::open(&name.text, OFlags::CREATE | OFlags::EXCL | OFlags::RDWR, Mode::RUSR | Mode::WUSR);
    let mut segment = Segment::filled(file.map_err(std::io::Error::from)?, bytes)
        .inspect_err(|_| _ = shm::unlink(&name.text))?;
    segment.header().references.store(1, SeqCst);
    segment.name = Some(name.clone());
    lock(&MADE).push(name);
    Ok(segment)
}

/// Moves a tensor into named memory, and counts a reference for one receiver.
///
/// # Safety
/// As for [`export`](super::export).
pub unsafe fn export_by_name(tensor: &mut DenseTensor) -> Result<(String, View)> {
    let segment = adopt(tensor, create)?;
    let Some(name) = &segment.name else {
        bail!(PreconditionNotMet, "the tensor is shared without a name already: pass its descriptor instead")
    };
    segment.header().references.fetch_add(1, SeqCst);
    segment.header().messages.fetch_add(1, SeqCst);
    Ok((name.text.clone(), View::of(tensor)?))
}

/// Moves a tensor into shared memory. The descriptor stays open as long as the tensor has that memory.
///
/// # Safety
/// As for [`export`](super::export).
pub unsafe fn export_by_descriptor(tensor: &mut DenseTensor) -> Result<(RawFd, View)> {
    Ok((adopt(tensor, Segment::anonymous)?.file.as_raw_fd(), View::of(tensor)?))
}

/// Opens named memory, and takes over the reference of a message if one is waiting.
///
/// # Safety
/// As for [`export`](super::export).
pub unsafe fn import_by_name(name: &str, view: &View) -> Result<DenseTensor> {
    enforce!(name.starts_with(PREFIX), InvalidArgument, "{name:?} is not the name of a shared tensor");
    let file = shm::open(name, OFlags::RDWR, Mode::empty()).map_err(|why| match why {
        rustix::io::Errno::NOENT => {
            error!(Unavailable, "the name {name:?} is stale: its sender has exited, or has let the tensor go")
        }
        _ => std::io::Error::from(why).into(),
    })?;
    let segment = Segment::map(file, Some(Name { text: name.into(), process: std::process::id() }))?;
    if segment.header().messages.fetch_update(SeqCst, SeqCst, |count| (count > 0).then(|| count - 1)).is_err()
    {
        segment.header().references.fetch_add(1, SeqCst);
    }
    view.over(Arc::new(segment.into_block(true)))
}

/// Opens the memory behind a descriptor, which remains the caller's.
///
/// # Safety
/// As for [`export`](super::export). No other thread may close the descriptor meanwhile.
pub unsafe fn import_by_descriptor(descriptor: RawFd, view: &View) -> Result<DenseTensor> {
    enforce_ge!(descriptor, 0, InvalidArgument, "the descriptor is not one");
    // SAFETY: it is only duplicated, which fails if it is not open.
    let file = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
    let segment = file.map_err(Into::into).and_then(|file| Segment::map(file, None));
    view.over(Arc::new(segment.context(|| format!("with the descriptor {descriptor}"))?.into_block(true)))
}

/// Removes the names that this process has made. Whoever has opened one keeps the memory.
pub fn remove_names() {
    let made = std::mem::take(&mut *lock(&MADE));
    made.iter()
        .filter(|name| name.process == std::process::id())
        .for_each(|name| _ = shm::unlink(&name.text));
}
