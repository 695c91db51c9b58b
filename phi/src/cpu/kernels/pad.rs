//! Padding. The result is seen as rows that run along the last padded axis, and through all the axes after it.

use std::ops::Range;
use std::sync::Arc;

use super::bits::{Bits, with_bits};
use crate::cpu::CpuContext;
use crate::cpu::split::{Segment, segments};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Border, Pad};
use crate::shape::PerAxis;
use crate::{DType, DenseTensor, DeviceContext, Result};

register!(PadKernel, "rows", DType::ALL);

struct PadKernel {
    border: Border,
}

impl Prepare for PadKernel {
    type Op = Pad;

    fn prepare(op: &Pad, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { border: op.0 })
    }
}

impl Kernel for PadKernel {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let mut axes = PerAxis::<Axis>::new();
        for (index, before) in context.inputs[1].integers()?.into_iter().enumerate() {
            let extent = context.inputs[0].dims()[index];
            let axis = Axis { extent, before, padded: context.outputs[0].dims()[index] };
            match axes.last_mut() {
                Some(outer) if outer.is_unchanged() && axis.is_unchanged() => {
                    *outer = Axis::unchanged(outer.extent * extent);
                }
                _ => axes.push(axis),
            }
        }
        let mut cell_len = 1;
        if let Some(&innermost) = axes.last()
            && innermost.is_unchanged()
        {
            cell_len = innermost.extent;
            axes.pop();
        }
        let across = axes.pop().unwrap_or(Axis::unchanged(1));
        Ok(Arc::new(PadRows { border: self.border, outer_axes: axes, across, cell_len }))
    }
}

/// An axis of the operand, and what becomes of it.
#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    /// The positions that are added at its start. A negative number removes some.
    before: i64,
    /// The extent in the result.
    padded: usize,
}

impl Axis {
    fn unchanged(extent: usize) -> Self {
        Self { extent, before: 0, padded: extent }
    }

    fn is_unchanged(self) -> bool {
        self.before == 0 && self.padded == self.extent
    }

    /// The positions of the result that lie inside the operand.
    fn interior(self) -> Range<usize> {
        let clamp = |position: i64| position.clamp(0, self.padded as i64) as usize;
        clamp(self.before)..clamp(self.before + self.extent as i64)
    }

    /// The position of the operand that a position of the result shows. A constant border shows none.
    fn source(self, position: usize, border: Border) -> Option<usize> {
        let index = position as i64 - self.before;
        let last = self.extent as i64 - 1;
        let source = match border {
            _ if (0..=last).contains(&index) => index,
            Border::Constant => return None,
            Border::Reflect if index < 0 => -index,
            Border::Reflect => 2 * last - index,
            Border::Replicate => index.clamp(0, last),
            Border::Circular => index.rem_euclid(last + 1),
        };
        Some(source as usize)
    }
}

/// A padding of given extents.
struct PadRows {
    border: Border,
    /// The axes that number the rows.
    outer_axes: PerAxis<Axis>,
    /// The last padded axis.
    across: Axis,
    /// The elements at each position of `across`, which move together.
    cell_len: usize,
}

impl PadRows {
    fn pad<T: Bits>(&self, cpu: &CpuContext, x: &[T], constant: T, out: &mut [T]) -> Result<()> {
        let source_row_len = self.across.extent * self.cell_len;
        // Tasks are ranges of elements and not of rows, since there may be only one row.
        cpu.split(out, 1, T::MOVE_COST, |own, mut out| {
            for Segment { index: row, within } in segments(own, self.across.padded * self.cell_len) {
                let (elements, rest) = out.split_at_mut(within.len());
                match self.source_row(row) {
                    Some(source) => {
                        let source = &x[source * source_row_len..][..source_row_len];
                        self.fill_row(source, constant, within, elements);
                    }
                    None => elements.fill(constant),
                }
                out = rest;
            }
            Ok(())
        })
    }

    /// The row of the operand that a row of the result shows, unless it lies in a constant border.
    fn source_row(&self, row: usize) -> Option<usize> {
        // The digits of `row` are its positions along the outer axes. They are mapped from the lowest one up.
        let mut higher_digits = row;
        let mut source = 0;
        let mut stride = 1;
        for axis in self.outer_axes.iter().rev() {
            source += axis.source(higher_digits % axis.padded, self.border)? * stride;
            higher_digits /= axis.padded;
            stride *= axis.extent;
        }
        Some(source)
    }

    /// Fills `out` with the elements `columns` of the padded `source` row.
    fn fill_row<T: Copy>(&self, source: &[T], constant: T, columns: Range<usize>, out: &mut [T]) {
        let interior = self.across.interior();
        let start = (interior.start * self.cell_len).clamp(columns.start, columns.end);
        let end = (interior.end * self.cell_len).clamp(columns.start, columns.end);
        let (leading, rest) = out.split_at_mut(start - columns.start);
        let (inside, trailing) = rest.split_at_mut(end - start);
        self.fill_border(source, constant, columns.start..start, leading);
        if !inside.is_empty() {
            let first = (start as i64 - self.across.before * self.cell_len as i64) as usize;
            inside.copy_from_slice(&source[first..][..inside.len()]);
        }
        self.fill_border(source, constant, end..columns.end, trailing);
    }

    /// Does the same for columns that lie outside the operand.
    fn fill_border<T: Copy>(&self, source: &[T], constant: T, columns: Range<usize>, mut out: &mut [T]) {
        if self.border == Border::Constant || columns.is_empty() {
            out.fill(constant);
            return;
        }
        for Segment { index: position, within } in segments(columns, self.cell_len) {
            let (cell, rest) = out.split_at_mut(within.len());
            if let Some(shown) = self.across.source(position, self.border) {
                cell.copy_from_slice(&source[shown * self.cell_len..][within]);
            }
            out = rest;
        }
    }
}

impl Launch for PadRows {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        with_bits!(inputs[0].dtype(), T => {
            let constant = T::of(inputs[3])?[0];
            self.pad(context.cpu(), T::of(inputs[0])?, constant, T::of_mut(&mut outputs[0])?)
        })
    }
}
