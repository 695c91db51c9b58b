//! Finding the accelerators. Each vendor's module registers a [`Vendor`], so nothing here names one.

use super::Device;
use crate::Result;

/// The kinds of accelerator, in the order in which their places are listed.
const KINDS: [&str; 3] = ["gpu", "xpu", "custom"];

/// A backend's way to find its devices. It is entered with `inventory::submit!`.
pub(crate) struct Vendor {
    /// One of [`KINDS`].
    pub kind: &'static str,
    /// Adds its devices, or the reasons why there are none.
    pub discover: fn(&mut Discovery),
}

inventory::collect!(Vendor);

/// The accelerators that the backends have found.
#[derive(Default)]
pub(crate) struct Discovery {
    pub devices: Vec<Device>,
    /// Each library that could not be used, and why.
    pub failures: Vec<(String, String)>,
    /// Each kind of accelerator that there is no library for, and why.
    pub absent: Vec<(String, String)>,
}

impl Discovery {
    /// Asks every backend of this build, which loads their libraries.
    pub(crate) fn search() -> Self {
        let mut found = Self::default();
        let mut vendors = Vec::new();
        for kind in KINDS {
            match inventory::iter::<Vendor>().find(|vendor| vendor.kind == kind) {
                Some(vendor) => vendors.push(vendor),
                None => found.add(kind, Err(error!(Unavailable, "this build has no such backend"))),
            }
        }
        for vendor in vendors {
            (vendor.discover)(&mut found);
        }
        found
    }

    /// Records the devices of one kind, or why there are none.
    pub fn add(&mut self, kind: &str, devices: Result<Vec<Device>>) {
        match devices {
            Ok(devices) => self.devices.extend(devices),
            Err(why) => self.absent.push((kind.into(), why.message().into())),
        }
    }
}
