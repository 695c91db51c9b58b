//! Dividing a kernel's result between threads, so that each task writes a part of its own.

use std::marker::PhantomData;
use std::ops::Range;

use ukernel::MatrixMut;

use super::context::CpuContext;
use super::pool::even_part;
use crate::Result;

/// The work, in multiply-adds, that moving one element through the cache is reckoned as.
pub(crate) const MOVE_COST: usize = 16;

impl CpuContext {
    /// Divides `0..len` into as many ranges as `work` deserves, and has threads visit them. None is empty.
    pub(crate) fn split_range(
        &self,
        len: usize,
        work: usize,
        visit: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        let tasks = self.tasks_for(work).min(len);
        self.run_tasks(tasks, |task| visit(even_part(len, tasks, task)))
    }

    /// Divides `out` into units of `unit_len` elements, and has threads fill ranges of them.
    ///
    /// `fill` gets a range of units, which is never empty, and their elements.
    pub(crate) fn split<T: Send>(
        &self,
        out: &mut [T],
        unit_len: usize,
        work_per_element: usize,
        fill: impl Fn(Range<usize>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let units = out.len() / unit_len;
        let work = out.len().saturating_mul(work_per_element);
        let out = SharedSlice::new(out);
        self.split_range(units, work, |own| {
            // SAFETY: the ranges are disjoint, and each is visited once.
            let elements = unsafe { out.part(own.start * unit_len..own.end * unit_len) };
            fill(own, elements)
        })
    }

    /// Like [`Self::split`] for a stack of planes of `[rows, row_len]`.
    ///
    /// `fill` gets the index of one plane, a range of its rows, and their elements.
    pub(crate) fn split_planes<T: Send>(
        &self,
        out: &mut [T],
        [rows, row_len]: [usize; 2],
        work_per_element: usize,
        fill: impl Fn(usize, Range<usize>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        self.split(out, row_len, work_per_element, |own, mut out| {
            for Segment { index: plane, within } in segments(own, rows) {
                let (elements, rest) = out.split_at_mut(within.len() * row_len);
                fill(plane, within, elements)?;
                out = rest;
            }
            Ok(())
        })
    }

    /// Has threads fill the blocks of a matrix, each of at most `[block_rows, block_columns]`.
    ///
    /// `fill` gets the rows and the columns of a block, and its elements.
    pub(crate) fn split_matrix(
        &self,
        out: MatrixMut,
        [block_rows, block_columns]: [usize; 2],
        fill: impl Fn(Range<usize>, Range<usize>, MatrixMut) -> Result<()> + Sync,
    ) -> Result<()> {
        let [row_count, column_count] = out.size();
        let blocks_down = row_count.div_ceil(block_rows);
        let blocks_across = column_count.div_ceil(block_columns);
        self.run_tasks(blocks_down * blocks_across, |task| {
            let first_row = task / blocks_across * block_rows;
            let first_column = task % blocks_across * block_columns;
            let rows = first_row..row_count.min(first_row + block_rows);
            let columns = first_column..column_count.min(first_column + block_columns);
            // SAFETY: each task runs once, and the blocks of different tasks are disjoint.
            let block = unsafe { out.block_unchecked(rows.clone(), columns.clone()) };
            fill(rows, columns, block)
        })
    }
}

/// The part of a range that lies in one of a sequence of equally long groups, such as rows or planes.
pub(super) struct Segment {
    /// The index of the group.
    pub index: usize,
    /// The part, counted from the start of the group.
    pub within: Range<usize>,
}

/// Cuts a range at every multiple of `group_len`.
pub(super) fn segments(range: Range<usize>, group_len: usize) -> impl Iterator<Item = Segment> {
    (range.start / group_len..range.end.div_ceil(group_len)).map(move |index| {
        let origin = index * group_len;
        Segment { index, within: range.start.saturating_sub(origin)..group_len.min(range.end - origin) }
    })
}

/// An exclusively borrowed slice, of which several threads may each take a part.
pub(super) struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: sharing it gives no access except through `part`, which hands each element to one thread.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// Some of the elements.
    ///
    /// # Safety
    /// No two parts may overlap.
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is inside the slice, and the caller rules out other users.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use ukernel::Isa;

    use super::*;

    /// So much work for each element that it never limits the number of tasks.
    const HEAVY: usize = 1 << 30;

    #[test]
    fn planes_of_any_element_type_are_filled_once() {
        for threads in [1, 2, 5, 64] {
            let cpu = CpuContext::new(Isa::available()[0], threads);
            let mut out = vec![0_usize; 7 * 11 * 3];
            let number_elements = |plane: usize, rows: Range<usize>, elements: &mut [usize]| {
                assert_eq!(elements.len(), rows.len() * 3);
                for (element, index) in elements.iter_mut().zip((plane * 11 + rows.start) * 3..) {
                    *element += index;
                }
                Ok(())
            };
            cpu.split_planes(&mut out, [11, 3], HEAVY, number_elements).unwrap();
            assert!(out.into_iter().eq(0..7 * 11 * 3));
        }
    }

    #[test]
    fn there_is_a_task_for_each_thread_if_there_is_a_unit_for_each() {
        let cpu = CpuContext::new(Isa::available()[0], 16).with_tasks_up_to(16);
        let tasks = AtomicUsize::new(0);
        let count_task = |_, _: &mut [u8]| {
            tasks.fetch_add(1, Relaxed);
            Ok(())
        };
        cpu.split(&mut [0; 17], 1, HEAVY, count_task).unwrap();
        assert_eq!(tasks.into_inner(), 16);
    }
}
