//! The devices' memory. An address is only a number here, and is never given out twice.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::control::{count, settings};
use crate::{DEVICES, Fault, lock};

const CAPACITY: usize = 4 << 30;
const ALIGNMENT: usize = 256;
/// Every float with these bytes is a NaN.
const POISON: u8 = 0xff;

/// Locked for each access, so that even a host with races cannot make this plugin's own code misbehave.
type Block = Arc<Mutex<Vec<u8>>>;

struct Space {
    blocks: BTreeMap<usize, Block>,
    next: usize,
    used: usize,
}

static SPACES: [Mutex<Space>; DEVICES] =
    [const { Mutex::new(Space { blocks: BTreeMap::new(), next: 0, used: 0 }) }; DEVICES];

fn space(device: usize) -> Result<&'static Mutex<Space>, Fault> {
    SPACES.get(device).ok_or(Fault)
}

/// The total and the free bytes.
pub fn stats(device: usize) -> Result<(usize, usize), Fault> {
    let total = settings().memory.unwrap_or(CAPACITY);
    Ok((total, total.saturating_sub(lock(space(device)?).used)))
}

pub fn allocate(device: usize, size: usize) -> Result<usize, Fault> {
    let (mut bytes, free) = (Vec::new(), stats(device)?.1);
    if size > free || bytes.try_reserve_exact(size).is_err() {
        return Err(Fault);
    }
    bytes.resize(size, if settings().poison { POISON } else { 0 });
    let mut space = lock(space(device)?);
    // These high bits make it an address that no process has.
    let address = (device + 1) << 52 | space.next;
    space.next += size.next_multiple_of(ALIGNMENT) + ALIGNMENT;
    space.used += size;
    space.blocks.insert(address, Arc::new(Mutex::new(bytes)));
    count("allocate", 1);
    count("bytes", size as i64);
    Ok(address)
}

/// It does not wait for any stream. Work that comes later and uses the block fails.
pub fn free(device: usize, address: usize) -> Result<(), Fault> {
    let mut space = lock(space(device)?);
    let block = space.blocks.remove(&address).ok_or(Fault)?;
    let mut bytes = lock(&block);
    if settings().poison {
        bytes.fill(POISON);
    }
    space.used -= bytes.len();
    count("bytes", -(bytes.len() as i64));
    Ok(())
}

/// Lends a range, if it is inside one live block of this device.
pub fn access<T>(
    device: usize,
    address: usize,
    len: usize,
    work: impl FnOnce(&mut [u8]) -> T,
) -> Result<T, Fault> {
    if len == 0 {
        return Ok(work(&mut []));
    }
    let found = lock(space(device)?)
        .blocks
        .range(..=address)
        .next_back()
        .map(|(&start, block)| (start, block.clone()));
    let (start, block) = found.ok_or(Fault)?;
    lock(&block).get_mut(address - start..).and_then(|rest| rest.get_mut(..len)).map(work).ok_or(Fault)
}
