//! A simulated accelerator, as a plugin for oarlock and for Paddle 3.3.1.
//!
//! It has four devices. Their memory has addresses that the host cannot dereference, and each stream is a
//! thread, so a host that gets its ordering wrong gets wrong answers here as it would on hardware.

mod control;
mod kernels;
mod memory;
mod runtime;
mod stream;
mod xccl;

use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use plugin_abi::runtime::{Params, RELEASES, VERSION};
use plugin_abi::xccl::Xccl;

const DEVICES: usize = 4;

/// A piece of work went wrong. The interface has no room for the reason.
#[derive(Debug)]
struct Fault;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The entry point of a plugin. Leaving the version at zero refuses the host.
///
/// # Safety
/// `params` and its interface must be the host's, with their sizes filled in.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitPlugin(params: *mut Params) {
    static REGISTERED: Once = Once::new();
    // SAFETY: the caller vouches for both.
    let (params, interface) = unsafe { (&mut *params, &mut *(*params).interface) };
    // Kernels' arguments differ between releases too, so only one release is accepted.
    if interface.size == RELEASES[0].interface_size {
        *interface = runtime::interface(interface.size);
        // SAFETY: this release's table has them there.
        unsafe { params.interface.byte_add(RELEASES[0].xccl_offset).cast::<Xccl>().write(xccl::interface()) };
        params.version = VERSION;
        params.device_type = c"sim".as_ptr().cast_mut();
        params.sub_device_type = c"v1".as_ptr().cast_mut();
        REGISTERED.call_once(kernels::register);
    }
}
