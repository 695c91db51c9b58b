//! Accelerators that exist only as registered kernels, none of which can run.
//!
//! They use the backends of the IPU and the XPU, which have no kernels of their own.

use std::marker::PhantomData;
use std::sync::Arc;

use phi::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use phi::ops::*;
use phi::registry::KernelDef;
use phi::{Backend, DType, Layout, Precision, Result, bail};

/// What a double accepts.
trait Coverage: 'static {
    fn check(_op: &dyn Op, _context: &PrepareContext) -> Result<(), Decline> {
        Ok(())
    }
}

struct Everything;
struct Matrices;
struct NoEpilogue;

impl Coverage for Everything {}

impl Coverage for Matrices {
    fn check(_: &dyn Op, context: &PrepareContext) -> Result<(), Decline> {
        require(context.inputs[0].rank() == Some(2), "it is not a matrix")
    }
}

impl Coverage for NoEpilogue {
    fn check(op: &dyn Op, _: &PrepareContext) -> Result<(), Decline> {
        require(op.epilogue() == Some(Epilogue::default()), "it has an epilogue")
    }
}

/// A kernel for the operator `T`.
struct Double<T, C = Everything>(PhantomData<fn(T, C)>);

impl<T: Op, C: Coverage> Prepare for Double<T, C> {
    type Op = T;

    fn supports(op: &T, context: &PrepareContext) -> Result<(), Decline> {
        C::check(op, context)
    }

    fn prepare(_: &T, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(PhantomData))
    }
}

impl<T: Op, C: Coverage> Kernel for Double<T, C> {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        bail!(Fatal, "this kernel is only listed")
    }
}

const F32: &[DType] = &[DType::F32];

// The IPU has a channels-last convolution, attention, and a product in two precisions.
inventory::submit! { KernelDef::new::<Double<Unary>>("map", Backend::Ipu, F32) }
inventory::submit! { KernelDef::new::<Double<Binary>>("zip", Backend::Ipu, DType::ALL) }
inventory::submit! { KernelDef::new::<Double<Transpose>>("transpose", Backend::Ipu, F32) }
inventory::submit! { KernelDef::new::<Double<Softmax>>("softmax", Backend::Ipu, F32) }
inventory::submit! { KernelDef::new::<Double<Attention>>("attention", Backend::Ipu, F32) }
inventory::submit! { KernelDef::new::<Double<Conv2d>>("conv", Backend::Ipu, F32).layout(Layout::Nhwc) }
inventory::submit! { KernelDef::new::<Double<MatMul>>("gemm", Backend::Ipu, F32) }
inventory::submit! { KernelDef::new::<Double<MatMul>>("narrow", Backend::Ipu, F32).precision(Precision::Fast).rank(1) }

// The XPU has a library in front of its own kernels, and products that fuse nothing.
inventory::submit! { KernelDef::new::<Double<Softmax, Matrices>>("library", Backend::Kps, F32) }
inventory::submit! { KernelDef::new::<Double<Softmax>>("own", Backend::Xpu, F32) }
inventory::submit! { KernelDef::new::<Double<Unary>>("map", Backend::Xpu, F32) }
inventory::submit! { KernelDef::new::<Double<Binary>>("zip", Backend::Xpu, F32) }
inventory::submit! { KernelDef::new::<Double<Conv2d, NoEpilogue>>("conv", Backend::Xpu, F32) }
inventory::submit! { KernelDef::new::<Double<MatMul, NoEpilogue>>("gemm", Backend::Xpu, F32) }
