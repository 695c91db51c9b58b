//! A detector's prior boxes. They depend on extents alone, so they are computed once for each set of those.

use std::sync::Arc;

use super::F32;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Priors, evaluate};
use crate::{DenseTensor, DeviceContext, Result};

register!(Remembered, "kept", F32);

struct Remembered(Priors);

impl Prepare for Remembered {
    type Op = Priors;

    fn prepare(op: &Priors, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Remembered {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(Arc::new(Boxes(evaluate(&self.0, context.inputs)?)))
    }
}

struct Boxes(DenseTensor);

impl Launch for Boxes {
    fn run(&self, _: &DeviceContext, _: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        outputs[0].bytes_mut()?.copy_from_slice(self.0.bytes()?);
        Ok(())
    }
}
