//! Reductions over any axes.
//!
//! Neighbouring axes are reduced together, by folding the rows of some matrices. Axes that lie apart take one such
//! step after another.

use std::sync::Arc;

use ukernel::{Fold, Matrix};

use super::{F32, reference_launch, units};
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Reduce, Reduction};
use crate::{DenseTensor, DeviceContext, Result};

register!(Reducer, "vector", F32);

/// The elements that go into one row of partial totals. It is fixed, so that the order does not depend on the threads.
const PART_LEN: usize = 16 << 10;
/// The fewest rows that go into one row of partial totals, however long they are.
const MIN_PART_ROWS: usize = 32;

struct Reducer(Reduce);

impl Prepare for Reducer {
    type Op = Reduce;

    fn prepare(op: &Reduce, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Reducer {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let op = &self.0;
        let x = context.inputs[0];
        if x.numel() == 0 {
            return reference_launch(op.clone(), context);
        }
        let fold = match op.reduction {
            Reduction::Sum | Reduction::Mean => Fold::Sum,
            Reduction::Product => Fold::Product,
            Reduction::Max => Fold::MaxOrNan,
            Reduction::Min => Fold::MinOrNan,
        };
        let count = x.numel() / context.outputs[0].numel();
        let divisor = if op.reduction == Reduction::Mean { count as f32 } else { 1.0 };
        Ok(Arc::new(Folds { fold, steps: plan_steps(x.dims(), &op.reduced(x.dims().len())?), divisor }))
    }
}

/// A step that folds the rows of each matrix of `[rows, columns]` in its operand.
#[derive(Clone, Copy)]
struct Step {
    rows: usize,
    columns: usize,
}

/// A step for each run of reduced axes, from the innermost on. There is at least one.
fn plan_steps(dims: &[usize], is_reduced: &[bool]) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    let mut columns = 1;
    for (&extent, &is_reduced) in dims.iter().zip(is_reduced).rev() {
        match steps.last_mut() {
            _ if !is_reduced || extent == 1 => columns *= extent,
            Some(step) if step.columns == columns => step.rows *= extent,
            _ => steps.push(Step { rows: extent, columns }),
        }
    }
    if steps.is_empty() {
        steps.push(Step { rows: 1, columns });
    }
    steps
}

/// A reduction of an operand of one size.
pub(super) struct Folds {
    fold: Fold,
    steps: Vec<Step>,
    /// What the totals are divided by.
    divisor: f32,
}

impl Folds {
    /// Sums the rows of each matrix of `[rows, columns]` in the operand, and divides.
    pub fn sum_rows(rows: usize, columns: usize, divisor: f32) -> Self {
        Self { fold: Fold::Sum, steps: vec![Step { rows, columns }], divisor }
    }

    /// Takes `x` through `step`, and then through the later ones.
    fn take(&self, cpu: &CpuContext, x: &[f32], step: Step, later: &[Step], out: &mut [f32]) -> Result<()> {
        // A tall matrix is cut into parts of some rows. Those are folded first, and then their totals are.
        let part_rows = PART_LEN.div_ceil(step.columns).max(MIN_PART_ROWS);
        let parts = step.rows.div_ceil(part_rows);
        if parts == 1 && later.is_empty() {
            return self.fold_parts(cpu, x, step, part_rows, self.divisor, out);
        }
        cpu.with_scratch(x.len() / step.rows * parts, |totals| {
            self.fold_parts(cpu, x, step, part_rows, 1.0, totals)?;
            if parts > 1 {
                self.take(cpu, totals, Step { rows: parts, ..step }, later, out)
            } else {
                self.take(cpu, totals, later[0], &later[1..], out)
            }
        })
    }

    /// Fills `totals`, which has a row for each part of each matrix, and divides it.
    fn fold_parts(
        &self,
        cpu: &CpuContext,
        x: &[f32],
        Step { rows, columns }: Step,
        part_rows: usize,
        divisor: f32,
        totals: &mut [f32],
    ) -> Result<()> {
        let isa = cpu.isa();
        let parts = rows.div_ceil(part_rows);
        let work = rows.min(part_rows) * MOVE_COST / 2;
        if columns == 1 && parts == 1 {
            return cpu.split(totals, 1, work, |own, totals| {
                ukernel::fold_each_row(isa, self.fold, Matrix::new(units(x, own, rows), rows), totals);
                divide(totals, divisor);
                Ok(())
            });
        }
        cpu.split_planes(totals, [columns, 1], work, |part, own_columns, totals| {
            let first_row = part % parts * part_rows;
            let own_rows = first_row..rows.min(first_row + part_rows);
            let elements = units(&x[part / parts * rows * columns..], own_rows.clone(), columns);
            if columns == 1 {
                ukernel::fold_each_row(isa, self.fold, Matrix::new(elements, elements.len()), totals);
            } else {
                let block =
                    Matrix::strided(&elements[own_columns.start..], own_rows.len(), totals.len(), columns);
                totals.fill(self.fold.neutral());
                ukernel::fold_rows(isa, self.fold, block, totals);
            }
            divide(totals, divisor);
            Ok(())
        })
    }
}

impl Launch for Folds {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        self.take(context.cpu(), inputs[0].data()?, self.steps[0], &self.steps[1..], outputs[0].data_mut()?)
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
