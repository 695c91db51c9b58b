//! Replacing a slice of a tensor, in place if nothing else needs the tensor.

use std::sync::Arc;

use super::bits::{Bits, with_bits};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::SetSlice;
use crate::shape::Dims;
use crate::strided::{self, Gather, Walk};
use crate::{DType, DenseTensor, DeviceContext, Result, shape};

register!(Replace, "strided", DType::ALL);

/// The operand that holds the new elements.
const VALUE: usize = 4;

struct Replace(SetSlice);

impl Prepare for Replace {
    type Op = SetSlice;

    fn prepare(op: &SetSlice, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Replace {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let SetSlice(slice) = &self.0;
        let (first, dims, strides) = slice.source(context.inputs, &[])?;
        // The value broadcasts to the slice without its dropped axes, so it gets an axis of 1 for each of those.
        let mut value_extents = context.inputs[VALUE].dims().iter().rev();
        let mut value_dims = Dims::from_elem(1, dims.len());
        for (axis, extent) in value_dims.iter_mut().enumerate().rev() {
            let is_dropped =
                slice.dropped.iter().any(|&dropped| shape::axis(dropped, dims.len()).ok() == Some(axis));
            if !is_dropped {
                *extent = value_extents.next().copied().unwrap_or(1);
            }
        }
        let mut rows = Walk::new(&dims, [&strides, &strided::broadcast(&value_dims, dims.len())]);
        let (row_len, [step, value_step]) = rows.pop();
        Ok(Arc::new(ReplaceRows { first, rows, row_len, step, value_step: value_step as usize }))
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        operand == 0
    }
}

/// Writes the slice row by row, where a row is a run of elements that are evenly spaced in the tensor.
struct ReplaceRows {
    /// The offset in the tensor of the slice's first element.
    first: usize,
    /// Where each row starts in the tensor, counted from `first`, and in the value.
    rows: Walk<2>,
    row_len: usize,
    /// The distance between the elements of a row in the tensor.
    step: isize,
    /// The same in the value.
    value_step: usize,
}

impl ReplaceRows {
    fn replace<T: Bits>(&self, cpu: &CpuContext, inputs: &[&DenseTensor], out: &mut [T]) -> Result<()> {
        if inputs[0].has_data() {
            let x = T::of(inputs[0])?;
            cpu.split(out, 1, T::MOVE_COST, |own, out| {
                out.copy_from_slice(&x[own]);
                Ok(())
            })?;
        }
        if self.row_len == 0 {
            return Ok(());
        }
        let value = T::of(inputs[VALUE])?;
        for [offset, value_offset] in self.rows.offsets(0) {
            let start = self.first.wrapping_add_signed(offset);
            let row = &value[value_offset as usize..];
            if self.step == 1 && self.value_step == 1 {
                out[start..][..self.row_len].copy_from_slice(&row[..self.row_len]);
                continue;
            }
            for index in 0..self.row_len {
                out[start.wrapping_add_signed(index as isize * self.step)] = row[index * self.value_step];
            }
        }
        Ok(())
    }
}

impl Launch for ReplaceRows {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        with_bits!(inputs[0].dtype(), T => self.replace(context.cpu(), inputs, T::of_mut(&mut outputs[0])?))
    }
}
