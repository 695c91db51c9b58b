//! The launch of an operator that is a single kernel, with all its arguments but the addresses worked out ahead.

use std::ptr::null;
use std::sync::Arc;

use smallvec::SmallVec;

use super::arguments::Constant;
use super::checked::{Addresses, GpuLaunch};
use crate::Result;
use crate::cuda::runtime::launch::{Argument, Function, Grid, Launcher};

/// What one of a kernel's parameters gets.
pub(super) enum Parameter {
    /// The address of the operand with this index.
    Input(usize),
    /// The address of the result.
    Output,
    /// A null address, for an operand that is absent.
    Null,
    /// The address at which the kernel reports bad data.
    Fault,
    Constant(Constant),
}

/// A parameter that gets the same value in every call.
pub(super) fn constant(value: impl Argument + Send + Sync + 'static) -> Parameter {
    Parameter::Constant(Box::new(value))
}

/// One kernel, with its grid and its parameters.
pub(super) struct SingleLaunch {
    function: Arc<Function>,
    grid: Grid,
    parameters: Vec<Parameter>,
}

impl SingleLaunch {
    /// # Safety
    /// The parameters must match the kernel's in number, order and layout. With them and this grid, the kernel must
    /// stay inside tensors of the extents that the launch is being made for.
    pub unsafe fn new(function: &Arc<Function>, grid: Grid, parameters: Vec<Parameter>) -> Self {
        Self { function: function.clone(), grid, parameters }
    }
}

impl GpuLaunch for SingleLaunch {
    unsafe fn queue(&self, launcher: &Launcher, addresses: &Addresses) -> Result<()> {
        // Arguments go by reference, so each parameter first gets a place that can hold an address.
        let mut pointers = SmallVec::<[*const u8; 16]>::new();
        for parameter in &self.parameters {
            pointers.push(match parameter {
                Parameter::Input(operand) => addresses.inputs[*operand],
                Parameter::Output => addresses.outputs[0],
                Parameter::Fault => launcher.fault()?.cast(),
                Parameter::Null | Parameter::Constant(_) => null(),
            });
        }
        let mut arguments = SmallVec::<[&dyn Argument; 16]>::new();
        for (parameter, pointer) in self.parameters.iter().zip(&pointers) {
            match parameter {
                Parameter::Constant(value) => arguments.push(&**value),
                _ => arguments.push(pointer),
            }
        }
        // SAFETY: the caller of `new` promised the parameters for tensors of the extents that this caller promises.
        unsafe { launcher.launch(&self.function, self.grid, &arguments) }
    }
}
