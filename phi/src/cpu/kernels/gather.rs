//! Transposing, slicing and expanding. Each reads its operand by strides, and writes its result in order.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{Matrix, MatrixMut};

use super::bits::{Bits, with_bits};
use crate::cpu::split::segments;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Expand, Op, Slice, Transpose};
use crate::strided::{Gather, Walk};
use crate::{DType, DenseTensor, DeviceContext, Result};

register!(Strided<Transpose>, "blocked", DType::ALL);
register!(Strided<Slice>, "strided", DType::ALL);
register!(Strided<Expand>, "strided", DType::ALL);

/// The kernel of any operator that can say by which strides it reads.
struct Strided<T>(T);

impl<T: Op + Gather + Clone> Prepare for Strided<T> {
    type Op = T;

    fn prepare(op: &T, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl<T: Op + Gather> Kernel for Strided<T> {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let (first, dims, strides) = self.0.source(context.inputs, context.outputs[0].dims())?;
        let mut rows = Walk::new(&dims, [&strides]);
        let (row_len, [step]) = rows.pop();

        let mut planes = Walk::new(&dims, [&strides]);
        planes.pop();
        let (plane_rows, [row_step]) = planes.pop();
        let is_transposition = step > 1 && row_step == 1;
        if is_transposition && context.inputs[0].dtype().size() == size_of::<f32>() {
            let source_stride = step as usize;
            return Ok(Arc::new(TransposePlanes {
                first,
                planes,
                rows: plane_rows,
                columns: row_len,
                source_stride,
            }));
        }
        Ok(Arc::new(CopyRows { first, rows, row_len, step }))
    }
}

/// Fills the result row by row, where a row is a run of elements that are evenly spaced in the operand.
struct CopyRows {
    /// The offset in the operand of the result's first element.
    first: usize,
    /// Where each row starts in the operand, counted from `first`.
    rows: Walk<1>,
    row_len: usize,
    /// The distance in the operand between the elements of a row.
    step: isize,
}

impl CopyRows {
    fn copy<T: Bits>(&self, cpu: &CpuContext, source: &[T], out: &mut [T]) -> Result<()> {
        // Tasks are ranges of elements and not of rows, since there may be only one row.
        cpu.split(out, 1, T::MOVE_COST, |own, mut out| {
            let row_offsets = self.rows.offsets(own.start / self.row_len);
            for (segment, [row_offset]) in segments(own, self.row_len).zip(row_offsets) {
                let (run, rest) = out.split_at_mut(segment.within.len());
                let offset = row_offset + segment.within.start as isize * self.step;
                copy_run(source, self.first.wrapping_add_signed(offset), self.step, run);
                out = rest;
            }
            Ok(())
        })
    }
}

/// Fills `run` with the elements that are `step` apart, from `start` on.
fn copy_run<T: Copy>(source: &[T], start: usize, step: isize, run: &mut [T]) {
    match step {
        0 => run.fill(source[start]),
        1 => run.copy_from_slice(&source[start..][..run.len()]),
        _ => {
            for (index, element) in run.iter_mut().enumerate() {
                *element = source[start.wrapping_add_signed(index as isize * step)];
            }
        }
    }
}

impl Launch for CopyRows {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        with_bits!(inputs[0].dtype(), T => self.copy(context.cpu(), T::of(inputs[0])?, T::of_mut(&mut outputs[0])?))
    }
}

/// Fills a result whose planes of `[rows, columns]` are transposes of matrices in the operand.
///
/// The micro-kernel takes `f32`, but keeps the bits, so it serves every element of four bytes.
struct TransposePlanes {
    /// The offset in the operand of the result's first element.
    first: usize,
    /// Where each matrix starts in the operand, counted from `first`.
    planes: Walk<1>,
    rows: usize,
    columns: usize,
    /// The distance between the rows of a matrix in the operand.
    source_stride: usize,
}

impl TransposePlanes {
    /// The part of the operand that becomes these rows and columns of a plane.
    fn source<'a>(
        &self,
        x: &'a [f32],
        plane: usize,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Matrix<'a> {
        let [plane_offset] = self.planes.at(plane);
        let start =
            self.first.wrapping_add_signed(plane_offset) + columns.start * self.source_stride + rows.start;
        Matrix::strided(&x[start..], columns.len(), rows.len(), self.source_stride)
    }
}

impl Launch for TransposePlanes {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let x: &[f32] = bytemuck::cast_slice(inputs[0].bytes()?);
        let out: &mut [f32] = bytemuck::cast_slice_mut(outputs[0].bytes_mut()?);
        let all_rows = out.len() / self.columns;
        if all_rows >= cpu.threads() {
            return cpu.split_planes(out, [self.rows, self.columns], MOVE_COST, |plane, rows, out| {
                let source = self.source(x, plane, rows, 0..self.columns);
                ukernel::transpose(cpu.isa(), source, MatrixMut::new(out, self.columns));
                Ok(())
            });
        }
        // The rows are too few to go round, as when pixels become three colour planes. So the columns are divided.
        let tasks_per_plane = cpu.tasks_for(out.len() * MOVE_COST).div_ceil(all_rows / self.rows);
        let block = [self.rows, self.columns.div_ceil(tasks_per_plane)];
        cpu.split_matrix(MatrixMut::new(out, self.columns), block, |rows, columns, out| {
            let source = self.source(x, rows.start / self.rows, 0..self.rows, columns);
            ukernel::transpose(cpu.isa(), source, out);
            Ok(())
        })
    }
}
