//! The position of the largest or the smallest element along any axis.

use std::sync::Arc;

use ukernel::{Extreme, MAX_CANDIDATES, Matrix};

use super::{F32, reference_launch, units};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{ArgExtreme, along};
use crate::{DenseTensor, DeviceContext, Result};

register!(Locate, "vector", F32);

struct Locate(ArgExtreme);

impl Prepare for Locate {
    type Op = ArgExtreme;

    fn prepare(op: &ArgExtreme, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Locate {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let [_, len, _] = along(context.inputs[0], self.0.axis)?;
        if len > MAX_CANDIDATES {
            return reference_launch(self.0.clone(), context);
        }
        Ok(self)
    }
}

impl Launch for Locate {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let [_, len, inner] = along(inputs[0], self.0.axis)?;
        let extreme = if self.0.largest { Extreme::Largest } else { Extreme::Smallest };
        let x = inputs[0].data::<f32>()?;
        let out = outputs[0].data_mut::<i64>()?;
        if inner == 1 {
            return cpu.split(out, 1, len * MOVE_COST, |rows, out| {
                ukernel::locate_in_rows(cpu.isa(), extreme, Matrix::new(units(x, rows, len), len), out);
                Ok(())
            });
        }
        cpu.split_planes(out, [inner, 1], len * MOVE_COST, |matrix, columns, out| {
            let block =
                Matrix::strided(&x[matrix * len * inner + columns.start..], len, columns.len(), inner);
            ukernel::locate_in_columns(cpu.isa(), extreme, block, out);
            Ok(())
        })
    }
}
