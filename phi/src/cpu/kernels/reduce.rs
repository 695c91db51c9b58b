//! Sums and means over neighbouring axes. Each is a sum of the rows of some matrices.

use std::sync::Arc;

use ukernel::{Fold, Isa, Matrix};

use super::{F32, reference_launch, units};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Reduce, Reduction};
use crate::{DenseTensor, DeviceContext, Result};

register!(Sum, "vector", F32);

/// The elements that go into one row of partial sums. It is fixed, so that the order does not depend on the threads.
const PART_LEN: usize = 16 << 10;

struct Sum(Reduce);

impl Prepare for Sum {
    type Op = Reduce;

    fn supports(op: &Reduce, context: &PrepareContext) -> Result<(), Decline> {
        require(matches!(op.reduction, Reduction::Sum | Reduction::Mean), "it is not a sum or a mean")?;
        let is_reduced = op.reduced(context.inputs[0].rank().ok_or("the rank is not known")?)?;
        let reduced_runs = is_reduced.chunk_by(bool::eq).filter(|run| run[0]).count();
        require(reduced_runs == 1, "the reduced axes are not neighbours")
    }

    fn prepare(op: &Reduce, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Sum {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let x = context.inputs[0];
        if x.numel() == 0 {
            return reference_launch(self.0.clone(), context);
        }
        let is_reduced = self.0.reduced(x.dims().len())?;
        let kept_last = is_reduced.iter().rev().take_while(|&&is_reduced| !is_reduced).count();
        let columns = x.dims().iter().rev().take(kept_last).product();
        let rows = x.numel() / context.outputs[0].numel();
        let divisor = if self.0.reduction == Reduction::Mean { rows as f32 } else { 1.0 };
        Ok(Arc::new(SumRows { rows, columns, divisor }))
    }
}

/// Sums the rows of each matrix of `[rows, columns]` in the operand, and divides.
pub(super) struct SumRows {
    pub rows: usize,
    pub columns: usize,
    pub divisor: f32,
}

impl Launch for SumRows {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let Self { rows, columns, divisor } = *self;
        let cpu = context.cpu();
        let x = inputs[0].data::<f32>()?;
        let out = outputs[0].data_mut::<f32>()?;
        // Each matrix is cut into parts of some rows. Those are summed first, and then their sums are.
        let part_rows = PART_LEN.div_ceil(columns);
        let parts = rows.div_ceil(part_rows);
        cpu.with_scratch::<f32>(out.len() * parts, |partial_sums| {
            cpu.split(partial_sums, columns, rows.min(part_rows) * MOVE_COST / 2, |own, partial_sums| {
                for (part, sums) in own.zip(partial_sums.chunks_exact_mut(columns)) {
                    let matrix = &x[part / parts * rows * columns..];
                    let first_row = part % parts * part_rows;
                    sum_into(
                        cpu.isa(),
                        units(matrix, first_row..rows.min(first_row + part_rows), columns),
                        sums,
                    );
                }
                Ok(())
            })?;
            cpu.split(out, columns, parts * MOVE_COST / 2, |matrices, out| {
                for (matrix, sums) in matrices.zip(out.chunks_exact_mut(columns)) {
                    sum_into(cpu.isa(), units(partial_sums, matrix..matrix + 1, parts * columns), sums);
                }
                divide(out, divisor);
                Ok(())
            })
        })
    }
}

/// Sets `sums` to the sum of the rows in `matrix`, which are as long as `sums`.
fn sum_into(isa: Isa, matrix: &[f32], sums: &mut [f32]) {
    if let [sum] = sums {
        // A single column would use one lane, so it is summed as a wide matrix and a remainder.
        let mut lanes = [0.0; 32];
        let (body, rest) = matrix.split_at(matrix.len() - matrix.len() % lanes.len());
        sum_into(isa, body, &mut lanes);
        *sum = lanes.iter().chain(rest).sum();
    } else {
        sums.fill(0.0);
        ukernel::fold_rows(isa, Fold::Sum, Matrix::new(matrix, sums.len()), sums);
    }
}

/// Turns sums into means.
pub(super) fn divide(sums: &mut [f32], divisor: f32) {
    if divisor != 1.0 {
        for sum in sums {
            *sum /= divisor;
        }
    }
}
