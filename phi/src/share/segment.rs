//! Host memory in a file, laid out as Paddle's: a header of one cache line, and then the elements.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags};

use super::named::Name;
use super::{Backing, Share};
use crate::memory::Allocation;
use crate::{Context, DenseTensor, Place, Result};

const HEADER: usize = 64;

/// It counts only for a segment with a name.
#[repr(C)]
pub(super) struct Header {
    /// Mappings and unopened messages. The name is removed with the last.
    pub references: AtomicI32,
    /// How many of those are messages. Paddle leaves this word at zero.
    pub messages: AtomicI32,
}

pub(super) struct Segment {
    pub file: File,
    pub name: Option<Name>,
    map: MmapRaw,
    inode: u64,
}

impl Segment {
    /// A segment with a copy of the bytes. It has no name, so it cannot outlive its last user.
    pub fn anonymous(bytes: &[u8]) -> Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = rustix::fs::memfd_create("oarlock-tensor", flags).map_err(std::io::Error::from)?;
        let segment = Self::filled(file, bytes)?;
        // Reading a mapping beyond the end of its file kills a process.
        rustix::fs::fcntl_add_seals(&segment.file, SealFlags::SHRINK).map_err(std::io::Error::from)?;
        Ok(segment)
    }

    /// Writing through the file reports a full disk, where writing through the mapping would be a signal.
    pub fn filled(file: OwnedFd, bytes: &[u8]) -> Result<Self> {
        let file = File::from(file);
        file.write_all_at(bytes, HEADER as u64)?;
        Self::map(file.into(), None)
    }

    pub fn map(file: OwnedFd, name: Option<Name>) -> Result<Self> {
        let file = File::from(file);
        let metadata = file.metadata()?;
        enforce!(metadata.len() > HEADER as u64, InvalidArgument, "the shared memory holds no tensor");
        Ok(Self { map: MmapRaw::map_raw(&file)?, inode: metadata.ino(), file, name })
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned and longer than the header, whose fields are atomic.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// Tells it from the other segments that exist now.
    pub fn identity(&self) -> [u8; 9] {
        let mut identity = [self.name.is_some().into(); 9];
        identity[1..].copy_from_slice(&self.inode.to_ne_bytes());
        identity
    }

    pub fn into_block(self, is_imported: bool) -> Allocation {
        let start = NonNull::new(self.map.as_mut_ptr().wrapping_add(HEADER)).unwrap_or(NonNull::dangling());
        let (size, segment) = (self.map.len() - HEADER, Arc::new(self));
        // SAFETY: the segment keeps its mapping, and those who share it have agreed to take turns.
        let block = unsafe { Allocation::new(start, size, Place::Cpu, true, segment.clone()) };
        block.share.get_or_init(|| Share { backing: Backing::Segment(segment), is_imported });
        block
    }
}

/// The segment of a host tensor, which moves into a new one if it has none.
pub(super) fn adopt(tensor: &mut DenseTensor, make: fn(&[u8]) -> Result<Segment>) -> Result<Arc<Segment>> {
    enforce_eq!(*tensor.place(), Place::Cpu, InvalidArgument, "the tensor is at the wrong place");
    super::settle(tensor)?;
    if !tensor.is_shared() {
        let segment =
            make(tensor.bytes()?).context(|| format!("while moving {tensor:?} to shared memory"))?;
        let moved = DenseTensor::over(segment.into_block(false), tensor.dtype(), tensor.dims())?;
        *tensor = moved.with_lod(tensor.lod().to_vec())?;
    }
    match tensor.holder()?.share.get() {
        Some(Share { backing: Backing::Segment(segment), .. }) => Ok(segment.clone()),
        _ => bail!(Fatal, "a shared host block has no segment"),
    }
}
