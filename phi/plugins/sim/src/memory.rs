//! The devices' memory. An address is only a number here, and is never given out twice.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::control::{count, settings};
use crate::fault::{Fault, lock};

pub const DEVICE_COUNT: usize = 4;
/// The alignment of every block, in bytes.
pub const ALIGNMENT: usize = 256;
/// The bytes of a device, unless the settings say otherwise.
const DEFAULT_CAPACITY: usize = 4 << 30;
/// The byte that poisoned memory is filled with. Every float made of it is a NaN.
const POISON: u8 = 0xff;

/// A block is locked for each access, so that even a host with races cannot make this plugin misbehave.
type Block = Arc<Mutex<Vec<u8>>>;

/// The address space of one device.
struct Space {
    /// The live blocks, by address.
    blocks: BTreeMap<usize, Block>,
    /// The offset of the next block.
    next: usize,
    used_bytes: usize,
}

static SPACES: [Mutex<Space>; DEVICE_COUNT] =
    [const { Mutex::new(Space { blocks: BTreeMap::new(), next: 0, used_bytes: 0 }) }; DEVICE_COUNT];

fn space(device: usize) -> Result<&'static Mutex<Space>, Fault> {
    SPACES.get(device).ok_or(Fault)
}

/// The size of a device's memory, in bytes.
pub struct Stats {
    pub total: usize,
    pub free: usize,
}

pub fn stats(device: usize) -> Result<Stats, Fault> {
    let total = settings().memory.unwrap_or(DEFAULT_CAPACITY);
    let used = lock(space(device)?).used_bytes;
    Ok(Stats { total, free: total.saturating_sub(used) })
}

/// Makes a block of `size` bytes, and returns its address.
pub fn allocate(device: usize, size: usize) -> Result<usize, Fault> {
    let mut bytes = Vec::new();
    if size > stats(device)?.free || bytes.try_reserve_exact(size).is_err() {
        return Err(Fault);
    }
    bytes.resize(size, if settings().poison { POISON } else { 0 });
    let mut space = lock(space(device)?);
    // These high bits make it an address that no process has.
    let address = (device + 1) << 52 | space.next;
    // The gap after a block makes an access just past its end fail.
    space.next += size.next_multiple_of(ALIGNMENT) + ALIGNMENT;
    space.used_bytes += size;
    space.blocks.insert(address, Arc::new(Mutex::new(bytes)));
    count("allocate", 1);
    count("bytes", size as i64);
    Ok(address)
}

/// Frees a block without waiting for any stream. Work that comes later and uses the block fails.
pub fn free(device: usize, address: usize) -> Result<(), Fault> {
    let mut space = lock(space(device)?);
    let block = space.blocks.remove(&address).ok_or(Fault)?;
    let mut bytes = lock(&block);
    if settings().poison {
        bytes.fill(POISON);
    }
    space.used_bytes -= bytes.len();
    count("bytes", -(bytes.len() as i64));
    Ok(())
}

/// Lends `len` bytes at `address` to `work`, if they are inside one live block of this device.
pub fn access<T>(
    device: usize,
    address: usize,
    len: usize,
    work: impl FnOnce(&mut [u8]) -> T,
) -> Result<T, Fault> {
    if len == 0 {
        return Ok(work(&mut []));
    }
    let space = lock(space(device)?);
    let (&start, block) = space.blocks.range(..=address).next_back().ok_or(Fault)?;
    let block = Arc::clone(block);
    // Other streams may use the device's other blocks during the work.
    drop(space);
    let mut bytes = lock(&block);
    let rest = bytes.get_mut(address - start..).ok_or(Fault)?;
    Ok(work(rest.get_mut(..len).ok_or(Fault)?))
}
