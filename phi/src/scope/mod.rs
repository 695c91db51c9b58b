//! What a caller imposes on the work that its thread does: a way to stop it, and a bound on its memory.

mod budget;
mod interrupt;

pub use budget::{Budget, Charge, Reclaim};
pub use interrupt::{checkpoint, interruptible};
