//! A plugin that has been loaded: its tables of functions, and its kernels.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plugin_abi::runtime::{InitPlugin, Interface};

use super::elf;
use super::entry::call;
use super::handshake::{Tables, handshake};
use super::registration::{self, Registration};
use super::shim::{Shim, loader_error};
use super::xccl::Collectives;
use crate::{Place, Result};

/// The limit on a plugin's number of devices, and on their indices.
pub(super) const MAX_DEVICES: usize = 1024;

pub(super) struct Plugin {
    pub path: PathBuf,
    pub shim: &'static Shim,
    pub interface: Interface,
    pub collectives: Option<Collectives>,
    /// The kernels of each name, which differ in element type or layout, in the order of their registration.
    pub kernels: HashMap<String, Vec<Registration>>,
    device_type: Arc<str>,
}

impl Plugin {
    /// Opens and checks a plugin, but does not start it.
    pub fn load(path: &Path) -> Result<Self> {
        let shim = Shim::get()?;
        let tables = open(shim, path);
        // These are taken even after a failure, or they would count as the next plugin's.
        let registrations = registration::take();
        let Tables { device_type, interface, collectives } = tables?;

        let is_usable = matches!(format!("{device_type}:0").parse(), Ok(Place::Custom(..)));
        enforce!(
            is_usable,
            Unavailable,
            "its device type, {device_type:?}, is not a name that a place can have"
        );
        check_required_entries(&interface)?;
        let mut kernels = HashMap::<_, Vec<_>>::new();
        for kernel in registrations {
            if kernel.backend == device_type {
                kernels.entry(kernel.name.clone()).or_default().push(kernel);
            }
        }
        Ok(Self {
            path: path.to_owned(),
            shim,
            interface,
            collectives: Collectives::new(shim, collectives),
            kernels,
            device_type: device_type.into(),
        })
    }

    pub fn place(&self, index: u32) -> Place {
        Place::Custom(self.device_type.clone(), index)
    }

    /// Starts the plugin, and gives the indices of its devices.
    pub fn initialize(&self) -> Result<Vec<u32>> {
        // SAFETY: the entry takes no argument.
        unsafe { call!(self, initialize()) }?.check()?;
        let mut count = 0;
        // SAFETY: the entry writes one size.
        unsafe { call!(self, get_device_count(&raw mut count)) }?.check()?;
        enforce!((1..=MAX_DEVICES).contains(&count), Unavailable, "it reports {count} devices");
        let mut indices = vec![0; MAX_DEVICES];
        // SAFETY: the entry writes `count` sizes, which fit.
        unsafe { call!(self, get_device_list(indices.as_mut_ptr())) }?.check()?;
        indices.truncate(count);
        enforce!(
            indices.iter().all(|&index| index < MAX_DEVICES),
            Unavailable,
            "it lists the devices {indices:?}"
        );
        Ok(indices.into_iter().map(|index| index as u32).collect())
    }
}

/// Opens a plugin's library and has it fill in its tables. It registers its kernels meanwhile.
fn open(shim: &Shim, path: &Path) -> Result<Tables> {
    let library = elf::open(path)?;
    // SAFETY: the interface fixes the type of this symbol, and the library is never closed.
    unsafe {
        let init = *library.get::<InitPlugin>("InitPlugin").map_err(loader_error)?;
        handshake(shim, init)
    }
}

fn check_required_entries(interface: &Interface) -> Result<()> {
    macro_rules! require {
        ($($entry:ident),*) => {
            $(enforce!(interface.$entry.is_some(), Unavailable, "it lacks {}", stringify!($entry));)*
        };
    }
    require!(set_device, get_device);
    require!(create_event, record_event, destroy_event, synchronize_event);
    require!(get_device_count, get_device_list);
    require!(device_memory_allocate, device_memory_deallocate);
    // Paddle does not require these, but it would silently skip the copies.
    require!(memory_copy_h2d, memory_copy_d2h, memory_copy_d2d);
    Ok(())
}
