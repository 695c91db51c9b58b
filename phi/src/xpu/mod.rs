//! Kunlun XPUs: memory, streams, events, copies, IPC and collectives.
//!
//! There are no compute kernels, because the vendor's library for them is not public. Types, values and
//! symbol names come from the SDK that this was built against; its libraries are loaded at run time.

#[macro_use]
mod library;

mod bkcl;
mod driver;
mod ipc;

use crate::device::discovery::Vendor;

inventory::submit! { Vendor { kind: "xpu", discover: |found| found.add("xpu", driver::discover()) } }
