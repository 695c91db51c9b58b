//! Comparisons, in loops over the last axis that the compiler vectorises.

use std::sync::Arc;

use crate::cpu::split::segments;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Binary, Compare};
use crate::strided::Walk;
use crate::{Bool, DType, DenseTensor, DeviceContext, Element, Result};

register!(Comparer, "rows", &[DType::F32, DType::I32, DType::I64]);

struct Comparer(Compare);

impl Prepare for Comparer {
    type Op = Compare;

    fn prepare(op: &Compare, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(*op))
    }
}

impl Kernel for Comparer {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let mut rows = Binary::walk(context.inputs, context.outputs[0].dims());
        let (row_len, steps) = rows.pop();
        Ok(Arc::new(CompareRows { op: self.0, rows, row_len, steps: steps.map(|step| step as usize) }))
    }
}

/// A [`Comparer`] for operands of one size.
struct CompareRows {
    op: Compare,
    /// Where each row of the result starts in each operand.
    rows: Walk<2>,
    row_len: usize,
    /// For each operand, 0 if one element serves a whole row, and else 1.
    steps: [usize; 2],
}

impl CompareRows {
    fn compare<T: Element + PartialOrd>(
        &self,
        cpu: &CpuContext,
        inputs: &[&DenseTensor],
        out: &mut [Bool],
    ) -> Result<()> {
        let left = inputs[0].data::<T>()?;
        let right = inputs[1].data::<T>()?;
        let [left_step, right_step] = self.steps;
        cpu.split(out, 1, MOVE_COST, |own, mut out| {
            let row_offsets = self.rows.offsets(own.start / self.row_len);
            for (segment, [left_offset, right_offset]) in segments(own, self.row_len).zip(row_offsets) {
                let (row, rest) = out.split_at_mut(segment.within.len());
                let a = &left[left_offset as usize + segment.within.start * left_step..];
                let b = &right[right_offset as usize + segment.within.start * right_step..];
                match self.op {
                    Compare::Less => self.fill_row(a, b, row, T::lt),
                    Compare::LessEqual => self.fill_row(a, b, row, T::le),
                    Compare::Greater => self.fill_row(a, b, row, T::gt),
                    Compare::GreaterEqual => self.fill_row(a, b, row, T::ge),
                    Compare::Equal => self.fill_row(a, b, row, T::eq),
                    Compare::NotEqual => self.fill_row(a, b, row, T::ne),
                }
                out = rest;
            }
            Ok(())
        })
    }

    fn fill_row<T: Copy>(&self, left: &[T], right: &[T], out: &mut [Bool], holds: impl Fn(&T, &T) -> bool) {
        match self.steps {
            [_, 0] => fill(out, left.iter().map(|a| holds(a, &right[0]))),
            [0, _] => fill(out, right.iter().map(|b| holds(&left[0], b))),
            _ => fill(out, left.iter().zip(right).map(|(a, b)| holds(a, b))),
        }
    }
}

fn fill(out: &mut [Bool], truths: impl Iterator<Item = bool>) {
    for (out, truth) in out.iter_mut().zip(truths) {
        *out = truth.into();
    }
}

impl Launch for CompareRows {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let out = outputs[0].data_mut()?;
        match inputs[0].dtype() {
            DType::F32 => self.compare::<f32>(context.cpu(), inputs, out),
            DType::I32 => self.compare::<i32>(context.cpu(), inputs, out),
            _ => self.compare::<i64>(context.cpu(), inputs, out),
        }
    }
}
