//! Matrix products: by constant weights, which are packed once, and between computed tensors.

use std::sync::Arc;

use ukernel::{EpilogueArgs, Matrix, MatrixMut, Packing};

use super::F32;
use super::product::{self, PreparedEpilogue};
use super::weights::Weights;
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Epilogue, MatMul};
use crate::shape::Dims;
use crate::{DenseTensor, DeviceContext, Result};

register!(Linear, "gemm", F32, rank(1));
register!(Batched, "batched", F32);

struct Linear {
    weights: Weights,
    finish: PreparedEpilogue,
}

impl Prepare for Linear {
    type Op = MatMul;

    fn prepare(op: &MatMul, context: &PrepareContext) -> Result<Self, Decline> {
        let matrix = context.constant(1).ok_or("the right operand is computed at run time")?;
        let &[rows, columns] = matrix.dims() else { return Err("the weights are not one matrix".into()) };
        require(!op.transpose[0], "the left operand is transposed")?;
        let (size, strides) =
            if op.transpose[1] { ([columns, rows], [1, columns]) } else { ([rows, columns], [columns, 1]) };
        let packing = Packing::for_gemm(context.device.cpu().isa(), size[0], size[1]);
        Ok(Self {
            weights: Weights::pack(packing, matrix.data()?, strides)?,
            finish: PreparedEpilogue::new(op.epilogue)?,
        })
    }
}

impl Kernel for Linear {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl Launch for Linear {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let [depth, columns] = self.weights.packing.size();
        let mut dims = Dims::from_slice(inputs[0].dims());
        dims.pop();
        dims.push(columns);
        let x = Matrix::new(inputs[0].data()?, depth);
        self.finish.around(inputs, &dims, &mut outputs[0], |tail, out| {
            product::multiply(context.cpu(), x, &self.weights, tail, MatrixMut::new(out, columns))
        })
    }
}

struct Batched(MatMul);

impl Prepare for Batched {
    type Op = MatMul;

    fn prepare(op: &MatMul, _: &PrepareContext) -> Result<Self, Decline> {
        require(op.epilogue == Epilogue::default(), "it has an epilogue")?;
        Ok(Self(op.clone()))
    }
}

impl Kernel for Batched {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Batched {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, products, out) = (context.cpu(), self.0.products(inputs)?, outputs[0].data_mut()?);
        let (rows, depth, columns) = (products.rows, products.depth, products.columns);
        if depth == 0 {
            out.fill(0.0);
            return Ok(());
        }
        let (left, right) = (inputs[0].data::<f32>()?, inputs[1].data::<f32>()?);
        let packing = Packing::for_gemm(cpu.isa(), depth, columns);
        let transposed = products.strides[0][1] != 1;
        cpu.split_planes(out, [rows, columns], depth + MOVE_COST, |index, part, out| {
            cpu.with_scratch(packing.storage_len() + if transposed { rows * depth } else { 0 }, |scratch| {
                let (panels, turned) = scratch.split_at_mut(packing.storage_len());
                let [a, b] = products.batch.at(index).map(|matrix| matrix as usize);
                let mut x = &left[a * rows * depth..][..rows * depth];
                if transposed {
                    ukernel::transpose(cpu.isa(), Matrix::new(x, rows), MatrixMut::new(turned, depth));
                    x = turned;
                }
                let x = Matrix::new(x, depth).block(part, 0..depth);
                let packed = packing.pack(&right[b * depth * columns..], products.strides[1], panels);
                ukernel::gemm(x.into(), packed, &EpilogueArgs::default(), MatrixMut::new(out, columns));
                Ok(())
            })
        })
    }
}
