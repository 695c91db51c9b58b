//! The safe [`Launch`] around a GPU kernel's unsafe one.
//!
//! A launch works out its grid and strides once, and a kernel checks no bounds. So each call first makes sure that
//! its tensors have the types and extents that the launch was made for, and that they are on the GPU.

use std::ptr::null_mut;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::cuda::runtime::launch::{Launcher, to_i32};
use crate::kernel::{Launch, SpecialiseContext};
use crate::ops::Role;
use crate::shape::Dims;
use crate::{DType, DenseTensor, DeviceContext, Op, Place, Result};

/// The work of one operator on tensors of fixed extents.
pub(super) trait GpuLaunch: Send + Sync + 'static {
    /// Whether the result may be in the memory of an operand, as [`may_overwrite`] allows.
    ///
    /// [`may_overwrite`]: crate::kernel::Kernel::may_overwrite
    const MAY_OVERWRITE: bool = false;

    /// Queues the work.
    ///
    /// # Safety
    /// The addresses must be those of tensors on the launcher's GPU, with the types and extents that the launch was
    /// made for. Their memory must stay valid until the work is done.
    unsafe fn queue(&self, launcher: &Launcher, addresses: &Addresses) -> Result<()>;
}

/// The device addresses of one call's tensors. An empty tensor's is null, and so is that of an operand that is not data.
pub(super) struct Addresses {
    pub inputs: SmallVec<[*const u8; 8]>,
    pub outputs: SmallVec<[*mut u8; 2]>,
}

/// Has `make` make the launch for a context, once its tensors are known to be small enough for 32-bit indices.
pub(super) fn specialise<L: GpuLaunch>(
    op: &dyn Op,
    context: &SpecialiseContext,
    make: impl FnOnce() -> Result<L>,
) -> Result<Arc<dyn Launch>> {
    let mut inputs = Vec::new();
    for (operand, input) in context.inputs.iter().enumerate() {
        let is_data = op.role(operand) == Role::Data;
        inputs.push(if is_data { Some(Expected::new(input)?) } else { None });
    }
    let outputs = context.outputs.iter().map(Expected::new).collect::<Result<_>>()?;
    Ok(Arc::new(Checked { launch: make()?, inputs, outputs }))
}

/// The type and extents that a launch was made for.
struct Expected {
    dtype: DType,
    dims: Dims,
}

impl Expected {
    fn new(tensor: &DenseTensor) -> Result<Self> {
        to_i32(tensor.numel())?;
        Ok(Self { dtype: tensor.dtype(), dims: Dims::from_slice(tensor.dims()) })
    }

    /// The address of a tensor, if it is as expected and is at `place`.
    fn address_of(&self, tensor: &DenseTensor, place: &Place) -> Result<*mut u8> {
        let Self { dtype, dims } = self;
        let is_expected = tensor.dtype() == *dtype && tensor.dims() == dims.as_slice();
        enforce!(
            is_expected,
            Fatal,
            "a GPU kernel was specialised to {dtype}{dims:?}, but was given {tensor:?}"
        );
        if tensor.numel() == 0 {
            return Ok(null_mut());
        }
        let address = tensor.address()?;
        enforce!(tensor.place() == place, Fatal, "a GPU kernel was given a tensor on {}", tensor.place());
        Ok(address)
    }
}

struct Checked<L> {
    launch: L,
    /// What each data operand must be. The kernel does not read the others.
    inputs: Vec<Option<Expected>>,
    outputs: Vec<Expected>,
}

impl<L: GpuLaunch> Checked<L> {
    fn addresses(
        &self,
        place: &Place,
        inputs: &[&DenseTensor],
        outputs: &[DenseTensor],
    ) -> Result<Addresses> {
        let has_all = inputs.len() == self.inputs.len() && outputs.len() == self.outputs.len();
        enforce!(has_all, Fatal, "a GPU kernel was specialised to another number of tensors");
        let mut addresses = Addresses { inputs: SmallVec::new(), outputs: SmallVec::new() };
        for (expected, output) in self.outputs.iter().zip(outputs) {
            addresses.outputs.push(expected.address_of(output, place)?);
        }
        for (expected, &input) in self.inputs.iter().zip(inputs) {
            // An operand without data is being overwritten, so its elements are in the result.
            let holder = if L::MAY_OVERWRITE && !input.has_data() { &outputs[0] } else { input };
            let address = match expected {
                Some(expected) => expected.address_of(holder, place)?,
                None => null_mut(),
            };
            addresses.inputs.push(address);
        }
        Ok(addresses)
    }
}

impl<L: GpuLaunch> Launch for Checked<L> {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        Launcher::on(context, |launcher| {
            let addresses = self.addresses(launcher.stream.device().place(), inputs, outputs)?;
            // SAFETY: the types, extents and places have just been checked. Whoever runs a launch on a stream keeps
            // its tensors until the stream is done with them, in an arena or through `record_stream`.
            unsafe { self.launch.queue(launcher, &addresses) }
        })
    }
}
