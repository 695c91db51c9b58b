//! Converting elements to another type.

use std::sync::Arc;

use crate::cpu::MOVE_COST;
use crate::dtype::with_element;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::Cast;
use crate::{DType, DenseTensor, DeviceContext, Element, Result};

register!(Convert, "elements", DType::ALL);

struct Convert {
    /// The loop for this pair of types. It takes bytes, so that nothing else is compiled once for each pair.
    convert: fn(&[u8], &mut [u8]),
}

fn convert<Source: Element, Target: Element>(source: &[u8], target: &mut [u8]) {
    let source: &[Source] = bytemuck::cast_slice(source);
    let target: &mut [Target] = bytemuck::cast_slice_mut(target);
    for (target, source) in target.iter_mut().zip(source) {
        *target = Target::from_scalar(source.to_scalar());
    }
}

impl Prepare for Convert {
    type Op = Cast;

    fn prepare(op: &Cast, context: &PrepareContext) -> Result<Self, Decline> {
        Ok(with_element!(context.inputs[0].dtype, Source => {
            with_element!(op.0, Target => Self { convert: convert::<Source, Target> })
        }))
    }
}

impl Kernel for Convert {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Convert {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let source = inputs[0].bytes()?;
        let source_size = inputs[0].dtype().size();
        let target_size = outputs[0].dtype().size();
        let work_per_byte = MOVE_COST / target_size;
        context.cpu().split(outputs[0].bytes_mut()?, target_size, work_per_byte, |own, out| {
            (self.convert)(super::units(source, own, source_size), out);
            Ok(())
        })
    }
}
