//! Dividing a result into the tasks of one parallel job.
//!
//! The result is seen as a matrix: for a convolution, with a row for each pixel and a column for each channel.
//! A task may span several images or groups, so a whole batch needs no barrier. Kernels get its share as
//! [blocks](Block) that each lie in one image and one group.

use std::ops::Range;

use ukernel::MatrixMut;

use crate::Result;
use crate::cpu::CpuContext;

/// The rows or the columns of a result, and where they may be cut.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    /// The number of equal sections that no block may cross: images along the rows, groups along the columns.
    pub sections: usize,
    /// The rows or columns in a section.
    pub section_len: usize,
    /// The rows or columns that stay together, such as the pixels of an image row, or a panel of channels.
    /// The last unit of a section may be shorter.
    pub unit_len: usize,
}

impl Axis {
    /// One section that may be cut anywhere.
    pub fn plain(len: usize) -> Self {
        Self { sections: 1, section_len: len, unit_len: 1 }
    }

    /// One section that is never cut.
    pub fn whole(len: usize) -> Self {
        Self { sections: 1, section_len: len, unit_len: len }
    }

    /// The number of rows or columns in all sections.
    pub fn len(&self) -> usize {
        self.sections * self.section_len
    }

    pub fn units_per_section(&self) -> usize {
        self.section_len.div_ceil(self.unit_len)
    }

    /// The number of units in all sections.
    pub fn units(&self) -> usize {
        self.sections * self.units_per_section()
    }
}

/// Some rows or columns within one section of an [`Axis`].
#[derive(Clone)]
pub(super) struct Span {
    /// The index of the image or group.
    pub section: usize,
    /// The rows or columns, counted from the start of the section.
    pub local: Range<usize>,
    /// The same, counted from the start of the result.
    pub global: Range<usize>,
}

/// A part of the result that a kernel computes in one piece.
pub(super) struct Block {
    pub rows: Span,
    pub columns: Span,
}

/// How many parts a kernel wants along each axis. Each pair of parts is a task.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    pub down: usize,
    pub across: usize,
}

/// An axis that is cut into parts of whole units.
struct Cuts {
    axis: Axis,
    units_per_section: usize,
    parts: usize,
    /// The units in every part but the last. Without it, the parts differ by at most one unit.
    fixed_units: Option<usize>,
}

impl Cuts {
    /// Cuts off parts of one size. Rounding that size up may leave fewer parts than were wanted.
    fn fixed(axis: Axis, wanted: usize) -> Self {
        let fixed_units = axis.units().div_ceil(wanted.max(1)).max(1);
        let parts = axis.units().div_ceil(fixed_units);
        Self { axis, units_per_section: axis.units_per_section(), parts, fixed_units: Some(fixed_units) }
    }

    /// Makes exactly the parts that were wanted, if there are enough units.
    fn even(axis: Axis, wanted: usize) -> Self {
        let parts = wanted.max(1).min(axis.units());
        Self { axis, units_per_section: axis.units_per_section(), parts, fixed_units: None }
    }

    /// The first unit of a part, which is also where the part before it ends.
    fn first_unit(&self, part: usize) -> usize {
        let units = self.axis.sections * self.units_per_section;
        match self.fixed_units {
            Some(fixed_units) => units.min(part * fixed_units),
            None => units * part / self.parts,
        }
    }

    /// The share that a part has of each section that it touches.
    fn spans(&self, part: usize) -> impl Iterator<Item = Span> + Clone + use<> {
        let Axis { section_len, unit_len, .. } = self.axis;
        let per_section = self.units_per_section;
        let units = self.first_unit(part)..self.first_unit(part + 1);
        (units.start / per_section..units.end.div_ceil(per_section)).map(move |section| {
            let earlier_units = section * per_section;
            let start = units.start.saturating_sub(earlier_units) * unit_len;
            let end = section_len.min((units.end - earlier_units) * unit_len);
            let offset = section * section_len;
            Span { section, local: start..end, global: offset + start..offset + end }
        })
    }
}

/// The tasks of a job that fills a matrix.
pub(super) struct Division {
    rows: Cuts,
    columns: Cuts,
}

impl Division {
    /// Cuts each axis into about as many parts as are wanted.
    pub fn new(cpu: &CpuContext, rows: Axis, columns: Axis, wanted: Parts) -> Self {
        // The kernels' rules were tuned with parts of a fixed size, for one image on one or two threads.
        if cpu.threads() <= 2 && rows.sections == 1 && columns.sections == 1 {
            return Self {
                rows: Cuts::fixed(rows, wanted.down),
                columns: Cuts::fixed(columns, wanted.across),
            };
        }
        // Elsewhere a missing part would leave a thread idle. If the rows run out, the columns make up for it.
        let busy_threads = cpu.threads().min(wanted.down * wanted.across);
        let rows = Cuts::even(rows, wanted.down);
        let across = wanted.across.max(busy_threads.div_ceil(rows.parts.max(1)));
        Self { rows, columns: Cuts::even(columns, across) }
    }

    /// Cuts only the rows, into as many tasks as the work deserves.
    pub fn by_rows(cpu: &CpuContext, rows: Axis, columns: usize, work_per_element: usize) -> Self {
        let down = cpu.tasks_for((rows.len() * columns).saturating_mul(work_per_element));
        Self::new(cpu, rows, Axis::whole(columns), Parts { down, across: 1 })
    }

    pub fn tasks(&self) -> usize {
        self.rows.parts * self.columns.parts
    }

    /// Has threads call `fill` for each block of `out`.
    pub fn run(
        &self,
        cpu: &CpuContext,
        out: MatrixMut,
        fill: impl Fn(Block, MatrixMut) -> Result<()> + Sync,
    ) -> Result<()> {
        cpu.run_tasks(self.tasks(), |task| {
            let column_spans = self.columns.spans(task % self.columns.parts);
            for rows in self.rows.spans(task / self.columns.parts) {
                for columns in column_spans.clone() {
                    // SAFETY: each task runs once, and the parts of an axis and their spans are disjoint.
                    let out = unsafe { out.block_unchecked(rows.global.clone(), columns.global.clone()) };
                    fill(Block { rows: rows.clone(), columns }, out)?;
                }
            }
            Ok(())
        })
    }
}

/// Cuts a range into pieces of `len`, of which the last may be shorter.
pub(super) fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(len).map(move |start| start..end.min(start + len))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::cpu::Isa;

    fn context(threads: usize) -> CpuContext {
        CpuContext::new(Isa::available()[0], threads)
    }

    /// Checks that a span starts at a unit, and stays in its section.
    fn assert_fits(span: &Span, axis: Axis) {
        assert!(span.local.start.is_multiple_of(axis.unit_len));
        assert!(span.local.start < span.local.end && span.local.end <= axis.section_len);
        assert_eq!(span.global.start, span.section * axis.section_len + span.local.start);
        assert_eq!(span.global.len(), span.local.len());
    }

    fn assert_covers_once(cpu: &CpuContext, rows: Axis, columns: Axis, wanted: Parts) {
        let mut out = vec![0.0; rows.len() * columns.len()];
        let visits: Vec<_> = out.iter().map(|_| AtomicUsize::new(0)).collect();
        let count_visits = |block: Block, _: MatrixMut| {
            assert_fits(&block.rows, rows);
            assert_fits(&block.columns, columns);
            for row in block.rows.global {
                for column in block.columns.global.clone() {
                    visits[row * columns.len() + column].fetch_add(1, Ordering::Relaxed);
                }
            }
            Ok(())
        };
        let division = Division::new(cpu, rows, columns, wanted);
        division.run(cpu, MatrixMut::new(&mut out, columns.len()), count_visits).unwrap();
        assert!(visits.iter().all(|count| count.load(Ordering::Relaxed) == 1));
    }

    #[test]
    fn blocks_cover_each_element_once() {
        for threads in [1, 2, 5] {
            for sections in 1..4 {
                let rows = Axis { sections, section_len: 14, unit_len: 4 };
                let columns = Axis { sections, section_len: 7, unit_len: 3 };
                for parts in 1..15 {
                    assert_covers_once(&context(threads), rows, columns, Parts { down: parts, across: 1 });
                    assert_covers_once(&context(threads), rows, columns, Parts { down: 2, across: parts });
                }
            }
        }
    }

    #[test]
    fn rounding_leaves_no_thread_idle() {
        let wanted = Parts { down: 16, across: 1 };
        for rows in 1..100 {
            let division = Division::new(&context(16), Axis::plain(rows), Axis::plain(16), wanted);
            assert!(division.tasks() >= 16, "{rows} rows");
        }
    }
}
