//! Our own matrix product: the kernel `gemm` of `product.cu`.

use std::sync::Arc;

use super::arguments::Walk;
use super::checked;
use super::dtypes::{F32, gpu_kernel};
use super::product::{PreparedProduct, ProductLaunch, Sizes, SumsGeometry};
use crate::Result;
use crate::cuda::runtime::launch::{Argument, to_i32};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{MatMul, Products};

inventory::submit! { gpu_kernel::<Gemm>("gemm", F32) }

/// The strides within one matrix of each operand.
#[repr(C)]
struct Strides {
    row: i32,
    left_depth: i32,
    right_depth: i32,
    column: i32,
}

impl Argument for Strides {}

pub(super) struct Gemm {
    pub op: MatMul,
    product: Arc<PreparedProduct>,
}

impl Prepare for Gemm {
    type Op = MatMul;

    fn supports(op: &MatMul, _: &PrepareContext) -> Result<(), Decline> {
        PreparedProduct::supports(op.epilogue)
    }

    fn prepare(op: &MatMul, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { op: op.clone(), product: PreparedProduct::new("gemm", op.epilogue)? })
    }
}

impl Gemm {
    pub fn launch_for(&self, context: &SpecialiseContext) -> Result<ProductLaunch> {
        let Products { rows, depth, columns, strides, batch, dims } = self.op.products(context.inputs)?;
        let [[row, left_depth], [right_depth, column]] = strides;
        let strides = Strides {
            row: row as i32,
            left_depth: left_depth as i32,
            right_depth: right_depth as i32,
            column: column as i32,
        };
        let sizes = Sizes::new(rows, depth, columns)?;
        let batch_len = dims.iter().product::<usize>() / (rows * columns).max(1);
        let channels = to_i32(dims.last().copied().unwrap_or(1))?;
        let geometry = SumsGeometry {
            channel_axis: dims.len().saturating_sub(1),
            dims,
            grid: sizes.grid(batch_len)?,
            constants: vec![
                Box::new(sizes),
                Box::new(strides),
                Box::new(Walk::from(&batch)),
                Box::new(channels),
            ],
        };
        // SAFETY: these are the constants of `gemm`, and `products` took them from the operands' extents.
        unsafe { ProductLaunch::new(&self.product, geometry, context) }
    }
}

impl Kernel for Gemm {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        checked::specialise(&self.op, context, || self.launch_for(context))
    }
}
