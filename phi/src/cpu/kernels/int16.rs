//! The 16-bit form of the tuned products, which [`Precision::Fast`](crate::Precision::Fast) allows.
//!
//! A kernel has this form by packing its weights as integers. Everything else about it stays as it is, since
//! [`product::gemm`](super::product::gemm) takes both kinds of weights.

use std::sync::Arc;

use ukernel::Packing;

use super::packed::{PackedProduct, constant_weights};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::{DType, Result};

/// With fewer columns, rounding an element of the left operand costs more than its cheaper products save.
const MIN_COLUMNS: usize = 24;
/// With fewer terms, converting a sum costs more than its cheaper products save.
const MIN_DEPTH: usize = 24;
/// With fewer weights, finding a row's scale costs more than its cheaper products save.
const MIN_WEIGHTS: usize = 4 << 10;
/// With fewer weights, a matrix of floats stays in the second-level cache, so halving it saves no waiting.
const MIN_UNCACHED_WEIGHTS: usize = 128 << 10;
/// If the largest weight is in this range, the scales neither overflow nor vanish.
const ORDINARY_WEIGHTS: std::ops::Range<f32> = 1e-15..1e15;

const NO_FASTER: &str = "this processor multiplies 16-bit integers no faster";

/// A kernel whose products can be computed in 16-bit integers.
pub(super) trait HasInt16: Prepare {
    /// Declines a case in which they would gain nothing. It is one that the kernel [supports](Prepare::supports).
    fn gains_by_int16(op: &Self::Op, context: &PrepareContext) -> Result<(), Decline>;

    /// Prepares the kernel with integer weights.
    fn prepare_int16(op: &Self::Op, context: &PrepareContext) -> Result<Self, Decline>;
}

impl<K: PackedProduct> HasInt16 for K {
    fn gains_by_int16(op: &K::Op, context: &PrepareContext) -> Result<(), Decline> {
        require_gain(K::packing(op, context)?, K::MAY_WAIT_FOR_WEIGHTS)
    }

    fn prepare_int16(op: &K::Op, context: &PrepareContext) -> Result<Self, Decline> {
        let packing = narrowed(K::packing(op, context)?)?;
        let weights = constant_weights(context)?;
        require_ordinary(weights.data()?)?;
        K::new(context.device.cpu(), op, weights, packing)
    }
}

/// The 16-bit form of a kernel, as an entry of the registry.
pub(super) struct Int16<K>(Arc<K>);

impl<K: HasInt16> Prepare for Int16<K> {
    type Op = K::Op;

    fn supports(op: &K::Op, context: &PrepareContext) -> Result<(), Decline> {
        K::supports(op, context)?;
        K::gains_by_int16(op, context)
    }

    fn prepare(op: &K::Op, context: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(Arc::new(K::prepare_int16(op, context)?)))
    }
}

impl<K: Kernel> Kernel for Int16<K> {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        self.0.clone().specialise(context)
    }

    fn arithmetic(&self) -> Option<DType> {
        Some(DType::I16)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        self.0.is_prepacked(operand)
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        self.0.may_overwrite(operand)
    }
}

/// The 16-bit twin of a layout of floats.
pub(super) fn narrowed(floats: Packing) -> Result<Packing, Decline> {
    let [depth, columns] = floats.size();
    Ok(Packing::for_int16(floats.isa(), depth, columns).ok_or(NO_FASTER)?)
}

/// Declines a product, given its layout of floats, that would be no faster in 16 bits.
pub(super) fn require_gain(floats: Packing, may_wait_for_weights: bool) -> Result<(), Decline> {
    let [depth, columns] = narrowed(floats)?.size();
    if floats.isa().has_one_multiplier() {
        require(may_wait_for_weights && depth * columns >= MIN_UNCACHED_WEIGHTS, NO_FASTER)?;
    }
    let is_large = depth >= MIN_DEPTH && columns >= MIN_COLUMNS && depth * columns >= MIN_WEIGHTS;
    require(is_large, "the product is too small to repay its rounding")
}

/// Declines weights that scaled integers cannot stand for.
pub(super) fn require_ordinary(weights: &[f32]) -> Result<(), Decline> {
    // Magnitudes are ordered like their bits, and NaN comes after all of them.
    let largest = weights.iter().fold(0, |largest, weight| largest.max(weight.abs().to_bits() as i32));
    let is_ordinary = ORDINARY_WEIGHTS.contains(&f32::from_bits(largest as u32));
    require(is_ordinary, "the weights are not finite, or of extreme size")
}
