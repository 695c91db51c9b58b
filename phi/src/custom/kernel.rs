//! Offers a plugin's kernels to the registry, and runs them.

use std::any::Any;
use std::cell::{RefCell, UnsafeCell};
use std::sync::Arc;

use plugin_abi::data_layout;
use plugin_abi::kernel::{KernelFn, argument};

use super::dtype::code_of;
use super::invocation::{Argument, Invocation, take_failure};
use super::plugin::Plugin;
use super::registration::Registration;
use super::shim::Shim;
use super::signature::{Call, Operands, calls};
use super::tensor::PluginTensor;
use crate::kernel::{Decline, Kernel, Launch, PrepareContext, SpecialiseContext, require};
use crate::registry::{KernelProvider, Offer};
use crate::{DType, DenseTensor, DeviceContext, Layout, Op, Result};

inventory::submit! { KernelProvider(offer) }

const MISMATCH: &str = "its arguments are not those of Paddle's kernel";

/// The first of an operator's calls that the context's plugin can serve, or else why it cannot serve the last.
fn offer(op: &dyn Op, context: &PrepareContext) -> Option<Offer> {
    let driver: &'static dyn Any = context.device.device()?.driver();
    let plugin = driver.downcast_ref::<Plugin>()?;
    let mut refusal = None;
    for call in calls(op, context.inputs) {
        let Some(candidates) = plugin.kernels.get(call.name) else { continue };
        match PluginKernel::new(plugin.shim, candidates, &call, op.layout(), context) {
            Ok(kernel) => return Some(Offer { name: call.name, kernel: Ok(Arc::new(kernel)) }),
            Err(decline) => refusal = Some(Offer { name: call.name, kernel: Err(decline) }),
        }
    }
    refusal
}

/// The first of the kernels of one name that takes this element type and layout.
fn find_kernel(
    candidates: &[Registration],
    dtype: DType,
    layout: Option<Layout>,
) -> Result<&Registration, Decline> {
    let layout = if layout == Some(Layout::Nhwc) { data_layout::NHWC } else { data_layout::NCHW };
    let mut of_type = candidates.iter().filter(|kernel| kernel.dtype == code_of(dtype)).peekable();
    require(of_type.peek().is_some(), "it does not cover this element type")?;
    let found = of_type.find(|kernel| kernel.layout == data_layout::ANY || kernel.layout == layout);
    Ok(found.ok_or("it needs another layout")?)
}

/// A plugin's kernel, with the attributes of one operator.
struct PluginKernel {
    shim: &'static Shim,
    entry: KernelFn,
    /// What errors call it.
    description: String,
    operands: Operands,
    attributes: Vec<Argument>,
}

impl PluginKernel {
    /// Picks a kernel for a call, and checks that it declares the arguments that the call has.
    fn new(
        shim: &'static Shim,
        candidates: &[Registration],
        call: &Call,
        layout: Option<Layout>,
        context: &PrepareContext,
    ) -> Result<Self, Decline> {
        let declared = find_kernel(candidates, context.inputs[0].dtype, layout)?;
        let inputs = match call.operands {
            Operands::AsOneList => vec![argument::LIST_TENSOR],
            Operands::InOrder | Operands::Reversed => vec![argument::TENSOR; context.inputs.len()],
        };
        require(declared.inputs == inputs && declared.outputs == [argument::TENSOR], MISMATCH)?;
        require(declared.attributes.len() == call.attributes.len(), MISMATCH)?;
        let mut attributes = Vec::new();
        for (attribute, &declared_type) in call.attributes.iter().zip(&declared.attributes) {
            attributes.push(Argument::new(attribute, declared_type).ok_or(MISMATCH)?);
        }
        let description = format!("kernel {}", call.name);
        Ok(Self { shim, entry: declared.entry, description, operands: call.operands, attributes })
    }

    /// Calls the kernel. Its device must be current.
    fn invoke(&self, invocation: &Invocation) -> Result<()> {
        // A plugin may have used the interface outside any kernel.
        take_failure();
        let context = std::ptr::from_ref(invocation).expose_provenance();
        // SAFETY: a kernel takes only its context, whose contents `new` has checked against the kernel's declaration.
        let outcome = unsafe { self.shim.call(&self.description, self.entry as _, &[context]) };
        // If a request of the kernel's has failed, our reason is clearer than any exception that it threw in turn.
        if let Some(failure) = take_failure() {
            return Err(failure);
        }
        outcome?;
        Ok(())
    }
}

impl Kernel for PluginKernel {
    /// The interface has no step for each shape, so a plugin's kernel does all its work in every call.
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for PluginKernel {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let Some(device) = context.device() else {
            bail!(Fatal, "a plugin's kernel was run without its device")
        };
        let result = &mut outputs[0];
        let mut inputs: Vec<_> =
            inputs.iter().map(|input| UnsafeCell::new(PluginTensor::input(input))).collect();
        if self.operands == Operands::Reversed {
            inputs.reverse();
        }
        let output = UnsafeCell::new(PluginTensor::output(result));
        let invocation = Invocation {
            context,
            inputs,
            attributes: &self.attributes,
            output,
            temporaries: RefCell::default(),
        };
        let outcome = device.call(|_, _| self.invoke(&invocation));
        // Even a kernel that has failed may have queued work on its temporaries.
        for temporary in invocation.temporaries.take() {
            if let Some(stream) = context.stream()
                && !temporary.aliases(result)
            {
                temporary.record_stream(stream);
            }
        }
        outcome?;
        invocation.output.into_inner().deliver(result, context.stream())
    }
}
