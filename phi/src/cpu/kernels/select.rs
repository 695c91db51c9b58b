//! Choosing each element from one of two tensors, by a condition.

use std::sync::Arc;

use super::bits::{Bits, with_bits};
use crate::cpu::CpuContext;
use crate::cpu::split::segments;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::Select;
use crate::strided::{self, Walk};
use crate::{Bool, DType, DenseTensor, DeviceContext, Result};

register!(Choose, "rows", DType::ALL);

struct Choose;

impl Prepare for Choose {
    type Op = Select;

    fn prepare(_: &Select, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self)
    }
}

impl Kernel for Choose {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let dims = context.outputs[0].dims();
        let strides = |operand: usize| strided::broadcast(context.inputs[operand].dims(), dims.len());
        let mut rows = Walk::new(dims, [&strides(0), &strides(1), &strides(2)]);
        let (row_len, steps) = rows.pop();
        Ok(Arc::new(ChooseRows { rows, row_len, steps: steps.map(|step| step as usize) }))
    }
}

/// A [`Choose`] for operands of one size.
struct ChooseRows {
    /// Where each row of the result starts in each operand.
    rows: Walk<3>,
    row_len: usize,
    /// For each operand, 0 if one element serves a whole row, and else 1.
    steps: [usize; 3],
}

impl ChooseRows {
    fn choose<T: Bits>(&self, cpu: &CpuContext, inputs: &[&DenseTensor], out: &mut [T]) -> Result<()> {
        let conditions = inputs[0].data::<Bool>()?;
        let if_true = T::of(inputs[1])?;
        let if_false = T::of(inputs[2])?;
        cpu.split(out, 1, 2 * T::MOVE_COST, |own, mut out| {
            let row_offsets = self.rows.offsets(own.start / self.row_len);
            for (segment, offsets) in segments(own, self.row_len).zip(row_offsets) {
                let (row, rest) = out.split_at_mut(segment.within.len());
                for (column, element) in segment.within.zip(row) {
                    let at = |operand: usize| offsets[operand] as usize + column * self.steps[operand];
                    // A branch would often be mispredicted.
                    *element = std::hint::select_unpredictable(
                        conditions[at(0)].into(),
                        if_true[at(1)],
                        if_false[at(2)],
                    );
                }
                out = rest;
            }
            Ok(())
        })
    }
}

impl Launch for ChooseRows {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        with_bits!(inputs[1].dtype(), T => self.choose(context.cpu(), inputs, T::of_mut(&mut outputs[0])?))
    }
}
