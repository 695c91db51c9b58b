//! The products of quantised models, on 8-bit integers.
//!
//! They are the tuned `float32` kernels with weights that are packed as integers, since
//! [`product::gemm`](super::product::gemm) then rounds the input as it reads it.

use std::sync::Arc;

use ukernel::Packing;

use super::conv::DenseConv;
use super::elementwise::quantiser;
use super::matmul::Linear;
use super::packed::{PackedProduct, constant_weights};
use super::weights::Weights;
use super::winograd::Winograd;
use super::{F32, INT8_WEIGHTS};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Conv2d, MatMul, Product, Quantized};
use crate::{DType, Layout, Result};

register!(Int8<DenseConv>, "gemm_int8", F32, layout(Layout::Nhwc), operand_dtypes(INT8_WEIGHTS));
register!(Int8<Linear>, "gemm_int8", F32, operand_dtypes(INT8_WEIGHTS));

/// A kernel whose weights can be packed as 8-bit integers.
pub(super) trait HasInt8: PackedProduct<Op: Product> {
    /// The layout of its integers. It declines where `float32` would be faster.
    fn int8_packing(op: &Quantized<Self::Op>, context: &PrepareContext) -> Result<Packing, Decline>;

    fn weights_mut(&mut self) -> &mut Weights;

    fn prepare_int8(op: &Quantized<Self::Op>, context: &PrepareContext) -> Result<Self, Decline> {
        let steps = constant_weights(context)?.cast(DType::F32)?;
        let mut kernel =
            Self::new(context.device.cpu(), &op.product, &steps, Self::int8_packing(op, context)?)?;
        kernel.weights_mut().scale_columns(&op.quantization.scales)?;
        Ok(kernel)
    }
}

impl HasInt8 for DenseConv {
    fn int8_packing(op: &Quantized<Conv2d>, context: &PrepareContext) -> Result<Packing, Decline> {
        let packing = narrowed(op, Self::packing(&op.product, context)?)?;
        // Winograd's method saves more than integers do, unless one instruction sums four of their products.
        let has_winograd = Winograd::supports(&op.product, context).is_ok();
        require(packing.terms_per_word() >= 4 || !has_winograd, "Winograd's method in floats is faster")?;
        Ok(packing)
    }

    fn weights_mut(&mut self) -> &mut Weights {
        &mut self.weights
    }
}

impl HasInt8 for Linear {
    fn int8_packing(op: &Quantized<MatMul>, context: &PrepareContext) -> Result<Packing, Decline> {
        narrowed(op, Self::packing(&op.product, context)?)
    }

    fn weights_mut(&mut self) -> &mut Weights {
        &mut self.weights
    }
}

/// The 8-bit twin of a layout of floats, if the instruction set gains by it.
fn narrowed<P>(op: &Quantized<P>, floats: Packing) -> Result<Packing, Decline> {
    let [depth, columns] = floats.size();
    let packing = Packing::for_int8(floats.isa(), depth, columns, quantiser(op.quantization.rounding));
    Ok(packing.ok_or("this processor does not multiply such integers faster")?)
}

/// The 8-bit form of a kernel, as an entry of the registry.
pub(super) struct Int8<K>(Arc<K>);

impl<K: HasInt8> Prepare for Int8<K> {
    type Op = Quantized<K::Op>;

    fn supports(op: &Self::Op, context: &PrepareContext) -> Result<(), Decline> {
        K::supports(&op.product, context)?;
        K::int8_packing(op, context)?;
        Ok(())
    }

    fn prepare(op: &Self::Op, context: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(Arc::new(K::prepare_int8(op, context)?)))
    }
}

impl<K: Kernel> Kernel for Int8<K> {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        self.0.clone().specialise(context)
    }

    fn arithmetic(&self) -> Option<DType> {
        Some(DType::I8)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        self.0.is_prepacked(operand)
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        self.0.may_overwrite(operand)
    }
}
