//! Accelerators. A device is a run-time value, and a [`Driver`] is all that differs between vendors.

mod accelerator;
mod communicator;
mod copy;
pub(crate) mod discovery;
mod driver;
mod handle;
mod parse;
mod stream;
mod timestamp;
mod usage;

pub use accelerator::{Device, DeviceGuard};
pub use communicator::{Communicator, Message, Primitive, ReduceOp};
pub use copy::copy;
pub use driver::{Direction, Driver, Memory, Priority};
pub use handle::Handle;
pub use stream::{Event, Stream};
pub use timestamp::Timestamp;
