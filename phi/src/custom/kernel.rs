//! A plugin's kernel as one of ours.

use std::any::Any;
use std::cell::UnsafeCell;
use std::sync::Arc;

use plugin_abi::data_layout;
use plugin_abi::kernel::argument;

use super::arguments::{Argument, Invocation};
use super::code_of;
use super::registration::Registration;
use super::runtime::Plugin;
use super::signature::{Call, Operands, calls};
use super::tensor::PluginTensor;
use crate::kernel::{Decline, Kernel, Launch, PrepareContext, SpecialiseContext, require};
use crate::registry::{KernelProvider, Offer};
use crate::{DenseTensor, DeviceContext, Layout, Op, Result};

struct PluginKernel {
    plugin: &'static Plugin,
    registration: &'static Registration,
    operands: Operands,
    attributes: Vec<Argument>,
}

inventory::submit! { KernelProvider(offer) }

/// The first of an operator's calls that the plugin can serve, or else why it cannot serve the last.
fn offer(op: &dyn Op, context: &PrepareContext) -> Option<Offer> {
    let driver: &'static dyn Any = context.device.device()?.driver();
    let plugin = driver.downcast_ref::<Plugin>()?;
    let is_registered = |call: &Call| plugin.kernels.iter().any(|kernel| kernel.name == call.name);
    let attempts = calls(op, context.inputs).into_iter().filter(is_registered);
    let attempts =
        attempts.map(|call| Offer { name: call.name, kernel: bind(plugin, &call, op.layout(), context) });
    attempts.reduce(|first, next| if first.kernel.is_ok() { first } else { next })
}

fn bind(
    plugin: &'static Plugin,
    call: &Call,
    layout: Option<Layout>,
    context: &PrepareContext,
) -> Result<Arc<dyn Kernel>, Decline> {
    let layout = if layout == Some(Layout::Nhwc) { data_layout::NHWC } else { data_layout::NCHW };
    let key = (call.name, code_of(context.inputs[0].dtype));
    let mut candidates =
        plugin.kernels.iter().filter(|kernel| (&*kernel.name, kernel.dtype) == key).peekable();
    require(candidates.peek().is_some(), "it does not cover this element type")?;
    let registration = candidates
        .find(|kernel| [data_layout::ANY, layout].contains(&kernel.layout))
        .ok_or("it needs another layout")?;

    const MISMATCH: &str = "its arguments are not those of Paddle's kernel";
    let inputs = if call.operands == Operands::AsOneList {
        vec![argument::LIST_TENSOR]
    } else {
        vec![argument::TENSOR; context.inputs.len()]
    };
    let Registration { attributes: declared, outputs, .. } = registration;
    require(
        registration.inputs == inputs
            && *outputs == [argument::TENSOR]
            && declared.len() == call.attributes.len(),
        MISMATCH,
    )?;
    let attributes =
        call.attributes.iter().zip(declared).map(|(attribute, &declared)| Argument::new(attribute, declared));
    let attributes = attributes.collect::<Option<_>>().ok_or(MISMATCH)?;
    Ok(Arc::new(PluginKernel { plugin, registration, operands: call.operands, attributes }))
}

impl Kernel for PluginKernel {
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
        let mut inputs: Vec<_> =
            inputs.iter().map(|input| UnsafeCell::new(PluginTensor::input(input))).collect();
        if self.operands == Operands::Reversed {
            inputs.reverse();
        }
        let (output, (temporaries, failure)) = (PluginTensor::output(&outputs[0]).into(), Default::default());
        let invocation =
            Invocation { context, inputs, attributes: &self.attributes, output, temporaries, failure };
        let outcome = device.call(|_, _| {
            let (what, entry) = (format!("kernel {}", self.registration.name), self.registration.entry);
            // SAFETY: the kernel takes its context, whose contents `bind` has checked against its declaration.
            let called = unsafe {
                self.plugin.shim.call(&what, entry as _, &[(&raw const invocation).expose_provenance()])
            };
            invocation.failure.get().cloned().map_or(called.map(drop), Err)
        });
        for temporary in
            invocation.temporaries.take().into_iter().filter(|memory| !memory.aliases(&outputs[0]))
        {
            context.stream().into_iter().for_each(|stream| temporary.record_stream(stream));
        }
        outcome.and_then(|()| invocation.output.into_inner().deliver(&mut outputs[0], context.stream()))
    }
}
