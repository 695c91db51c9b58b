//! Converting elements to another type.

use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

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

/// Does what [`convert`] would from a 16-bit float to `f32`, in vector instructions.
fn widen<Narrow: Element>(source: &[u8], target: &mut [u8])
where
    [Narrow]: HalfFloatSliceExt,
{
    let source: &[Narrow] = bytemuck::cast_slice(source);
    source.convert_to_f32_slice(bytemuck::cast_slice_mut(target));
}

/// The reverse of [`widen`].
fn narrow<Narrow: Element>(source: &[u8], target: &mut [u8])
where
    [Narrow]: HalfFloatSliceExt,
{
    let target: &mut [Narrow] = bytemuck::cast_slice_mut(target);
    target.convert_from_f32_slice(bytemuck::cast_slice(source));
}

impl Prepare for Convert {
    type Op = Cast;

    fn prepare(op: &Cast, context: &PrepareContext) -> Result<Self, Decline> {
        Ok(match [context.inputs[0].dtype, op.0] {
            [DType::F16, DType::F32] => Self { convert: widen::<f16> },
            [DType::BF16, DType::F32] => Self { convert: widen::<bf16> },
            [DType::F32, DType::F16] => Self { convert: narrow::<f16> },
            [DType::F32, DType::BF16] => Self { convert: narrow::<bf16> },
            [source, target] => with_element!(source, Source => {
                with_element!(target, Target => Self { convert: convert::<Source, Target> })
            }),
        })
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
