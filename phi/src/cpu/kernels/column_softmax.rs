//! Softmax along an axis that is not the last. A few of its lines at a time are transposed into rows, and back.

use std::sync::Arc;

use ukernel::{Matrix, MatrixMut};

use super::F32;
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Softmax, along};
use crate::{DenseTensor, DeviceContext, Result};

register!(ColumnSoftmax, "columns", F32);

/// The elements that are transposed together, so that they stay in the first-level cache.
const BLOCK_LEN: usize = 4 << 10;
/// A block has a multiple of this many columns, so that it uses whole cache lines.
const COLUMN_STEP: usize = 16;

struct ColumnSoftmax(Softmax);

impl Prepare for ColumnSoftmax {
    type Op = Softmax;

    fn prepare(op: &Softmax, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for ColumnSoftmax {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for ColumnSoftmax {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu().for_work(inputs[0].numel().saturating_mul(6 * MOVE_COST));
        let isa = cpu.isa();
        let [_, len, inner] = along(inputs[0], self.0.axis)?;
        let x = Matrix::new(inputs[0].data()?, inner);
        let softmax = if self.0.log { ukernel::log_softmax } else { ukernel::softmax };
        let block = [len, BLOCK_LEN.div_ceil(len).next_multiple_of(COLUMN_STEP)];
        cpu.split_matrix(MatrixMut::new(outputs[0].data_mut()?, inner), block, |rows, columns, out| {
            cpu.with_scratch(len * columns.len(), |lines| {
                ukernel::transpose(isa, x.block(rows, columns), MatrixMut::new(lines, len));
                softmax(isa, None, len, lines);
                ukernel::transpose(isa, Matrix::new(lines, len), out);
                Ok(())
            })
        })
    }
}
