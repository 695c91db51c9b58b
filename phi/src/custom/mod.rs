//! The host for Paddle's device plugins.
//!
//! | Files | Do |
//! | --- | --- |
//! | `discovery`, `elf`, `handshake`, `plugin` | Find, vet and load plugins |
//! | `shim`, `entry` | Call into a plugin, and catch its exceptions |
//! | `driver`, `xccl` | Put its runtime behind our `Driver` and `Communicator` |
//! | `signature`, `kernel`, `invocation`, `tensor` | Call its kernels |
//! | `api`, `registration` | Answer the calls that it makes back |

mod api;
mod discovery;
mod driver;
mod dtype;
mod elf;
mod entry;
mod handshake;
mod invocation;
mod kernel;
mod list;
mod plugin;
mod registration;
mod shim;
mod signature;
mod tensor;
mod xccl;
