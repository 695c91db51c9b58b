//! What the kernels that are just a product by constant weights have in common.

use ukernel::Packing;

use crate::DenseTensor;
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Prepare, PrepareContext};

/// A kernel that multiplies by its second operand, and works with any packing of that.
///
/// So it has [16-bit](super::int16) and [8-bit](super::int8) forms, which differ from it only in their packing.
pub(super) trait PackedProduct: Prepare {
    /// Whether it often multiplies so few rows that reading its weights takes most of its time.
    const MAY_WAIT_FOR_WEIGHTS: bool = false;

    /// The layout of its weights, as floats.
    fn packing(op: &Self::Op, context: &PrepareContext) -> Result<Packing, Decline>;

    /// The kernel for these weights, in this layout.
    fn new(cpu: &CpuContext, op: &Self::Op, weights: &DenseTensor, packing: Packing)
    -> Result<Self, Decline>;

    /// The kernel with its weights as floats.
    fn in_floats(op: &Self::Op, context: &PrepareContext) -> Result<Self, Decline> {
        Self::new(context.device.cpu(), op, constant_weights(context)?, Self::packing(op, context)?)
    }
}

/// The second operand. A computed one counts as constant once its call [prepares a kernel](super::per_call).
pub(super) fn constant_weights<'a>(context: &'a PrepareContext) -> Result<&'a DenseTensor, Decline> {
    Ok(context.constant(1).ok_or("the weights are empty, or not yet computed")?)
}
