//! Matrix products by constant weights, which are packed once.

use std::sync::Arc;

use ukernel::{Matrix, MatrixMut, Packing};

use super::F32;
use super::division::Division;
use super::epilogue::PreparedEpilogue;
use super::int16::Int16;
use super::packed::PackedProduct;
use super::product::{self, ProductSize};
use super::weights::Weights;
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::MatMul;
use crate::shape::Dims;
use crate::{DenseTensor, DeviceContext, Precision, Result};

register!(Linear, "gemm", F32, rank(1));
register!(Int16<Linear>, "gemm_int16", F32, precision(Precision::Fast), rank(2));

pub(super) struct Linear {
    pub weights: Weights,
    epilogue: PreparedEpilogue,
}

/// The right operand, if it is one constant matrix.
fn constant_matrix<'a>(context: &'a PrepareContext) -> Result<&'a DenseTensor, Decline> {
    let matrix = context.constant(1).ok_or("the right operand is computed at run time")?;
    require(matrix.dims().len() == 2, "the weights are not one matrix")?;
    Ok(matrix)
}

impl PackedProduct for Linear {
    const MAY_WAIT_FOR_WEIGHTS: bool = true;

    fn packing(op: &MatMul, context: &PrepareContext) -> Result<Packing, Decline> {
        let dims = constant_matrix(context)?.dims();
        let depth_axis = usize::from(op.transpose[1]);
        Ok(Packing::for_gemm(context.device.cpu().isa(), dims[depth_axis], dims[1 - depth_axis]))
    }

    fn new(cpu: &CpuContext, op: &MatMul, matrix: &DenseTensor, packing: Packing) -> Result<Self, Decline> {
        let row_len = matrix.dims()[1];
        let strides = if op.transpose[1] { [1, row_len] } else { [row_len, 1] };
        let weights = Weights::pack(cpu, packing, matrix.data()?, strides)?;
        Ok(Self { weights, epilogue: PreparedEpilogue::new(op.epilogue)? })
    }
}

impl Prepare for Linear {
    type Op = MatMul;

    fn supports(op: &MatMul, context: &PrepareContext) -> Result<(), Decline> {
        constant_matrix(context)?;
        require(!op.transpose[0], "the left operand is transposed")?;
        PreparedEpilogue::supports(op.epilogue)
    }

    fn prepare(op: &MatMul, context: &PrepareContext) -> Result<Self, Decline> {
        Self::in_floats(op, context)
    }
}

impl Kernel for Linear {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let [depth, columns] = self.weights.packing.size();
        let left = context.inputs[0];
        let mut dims = Dims::from_slice(left.dims());
        dims.pop();
        dims.push(columns);
        let size = ProductSize::of_matrix(left.numel() / depth, self.weights.packing);
        Ok(Arc::new(LinearLaunch { kernel: self, dims, division: size.divide(context.device.cpu()) }))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        self.weights.packing.is_integer() && self.epilogue.is_residual(operand)
    }
}

/// A [`Linear`] for a left operand of one size.
struct LinearLaunch {
    kernel: Arc<Linear>,
    /// The extents of the result before the epilogue.
    dims: Dims,
    division: Division,
}

impl Launch for LinearLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let weights = &self.kernel.weights;
        let [depth, columns] = weights.packing.size();
        let left = Matrix::new(inputs[0].data()?, depth);
        self.kernel.epilogue.apply_to(inputs, &self.dims, &mut outputs[0], |epilogue, out| {
            let out = MatrixMut::new(out, columns);
            product::multiply_divided(context.cpu(), &self.division, left, weights, epilogue, out)
        })
    }
}
