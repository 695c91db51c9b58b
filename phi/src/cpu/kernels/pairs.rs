//! Complex numbers as pairs of real ones, and back. Both have the same bytes.

use std::sync::Arc;

use super::bits::Bits;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::Pairs;
use crate::{DType, DenseTensor, DeviceContext, Result};

register!(CopyBytes, "copy", DType::ALL);

struct CopyBytes;

impl Prepare for CopyBytes {
    type Op = Pairs;

    fn prepare(_: &Pairs, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self)
    }
}

impl Kernel for CopyBytes {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for CopyBytes {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let source = inputs[0].bytes()?;
        context.cpu().split(outputs[0].bytes_mut()?, 1, u8::MOVE_COST, |own, out| {
            out.copy_from_slice(&source[own]);
            Ok(())
        })
    }
}
