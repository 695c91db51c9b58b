//! Sorting rows, or taking their first few elements.

use std::sync::Arc;

use super::ranks::{first_positions, rank};
use super::{F32, reference_launch, units};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::Sort;
use crate::scope::checkpoint;
use crate::{DenseTensor, DeviceContext, Result};

register!(RowSort, "rows", F32);

struct RowSort(Sort);

impl Prepare for RowSort {
    type Op = Sort;

    fn supports(op: &Sort, context: &PrepareContext) -> Result<(), Decline> {
        let is_last =
            op.axis == -1 || context.inputs[0].rank().is_some_and(|rank| op.axis == rank as i64 - 1);
        require(is_last, "the axis is not the last")
    }

    fn prepare(op: &Sort, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

fn row_len(tensor: &DenseTensor) -> usize {
    tensor.dims().last().copied().unwrap_or(1)
}

impl Kernel for RowSort {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        if row_len(context.inputs[0]) > u32::MAX as usize {
            return reference_launch(self.0.clone(), context);
        }
        Ok(self)
    }
}

impl Launch for RowSort {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let [values, positions] = outputs else { bail!(Fatal, "a sort has two results") };
        let cpu = context.cpu();
        let x = inputs[0].data::<f32>()?;
        let len = row_len(inputs[0]);
        let kept = row_len(values);
        let positions = positions.data_mut::<i64>()?;
        cpu.split(positions, kept, len.div_ceil(kept) * 8 * MOVE_COST, |rows, positions| {
            cpu.with_scratch(len, |ranks| {
                for (row, positions) in
                    units(x, rows, len).chunks_exact(len).zip(positions.chunks_exact_mut(kept))
                {
                    checkpoint()?;
                    for (position, (out, &value)) in ranks.iter_mut().zip(row).enumerate() {
                        *out = rank(value, position as u32, self.0.descending);
                    }
                    for (out, position) in positions.iter_mut().zip(first_positions(ranks, kept)) {
                        *out = position.into();
                    }
                }
                Ok(())
            })
        })?;
        cpu.split(values.data_mut::<f32>()?, kept, MOVE_COST, |rows, values| {
            for (row, values) in rows.zip(values.chunks_exact_mut(kept)) {
                for (value, &position) in values.iter_mut().zip(&positions[row * kept..]) {
                    *value = x[row * len + position as usize];
                }
            }
            Ok(())
        })
    }
}
