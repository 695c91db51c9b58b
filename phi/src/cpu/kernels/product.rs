//! Products with packed weights on several threads, which matmul and the dense convolution share.

use ukernel::{EpilogueArgs, Matrix, MatrixMut, Packed, Packing, Rows};

use super::division::{Axis, Division, Parts};
use super::weights::Weights;
use crate::Result;
use crate::cpu::{CpuContext, MOVE_COST};

/// The elements of the left operand that one task works on: a part of the second-level cache.
const BLOCK_LEN: usize = 96 << 10;
/// Each block of rows reads all the weights, so it should have at least this many rows.
const MIN_BLOCK_ROWS: usize = 192;
/// Skipping zeros needs several panels at once, so a block of columns should have at least this many.
const MIN_BLOCK_PANELS: usize = 6;

/// The work, in multiply-adds, that fetching a weight is reckoned as. It bounds a product of very few rows.
const WEIGHT_COST: usize = 8;

/// The size of a product, or of several that share their rows, as the groups of a convolution do.
pub(super) struct ProductSize {
    /// The rows of the result. If they are pixels, a unit is an image row.
    pub rows: Axis,
    /// The elements of one group's left operand that each further unit of rows brings into the cache.
    pub footprint: usize,
    /// The layout of one group's weights.
    pub packing: Packing,
    pub groups: usize,
}

impl ProductSize {
    /// The size of a plain product of `rows` rows.
    pub fn of_matrix(rows: usize, packing: Packing) -> Self {
        let depth = packing.depth();
        Self { rows: Axis::plain(rows), footprint: depth, packing, groups: 1 }
    }

    /// Divides the product into tasks.
    ///
    /// Threads share out the rows, which keeps those in one cache from layer to layer. If there are too few rows
    /// to repay reading all of larger weights, threads share out the columns instead.
    pub fn divide(&self, cpu: &CpuContext) -> Division {
        let [depth, group_columns] = self.packing.size();
        let columns =
            Axis { sections: self.groups, section_len: group_columns, unit_len: self.packing.panel_width() };
        let threads = cpu.threads();
        let work_per_column = self.rows.len().saturating_mul(depth + MOVE_COST).max(depth * WEIGHT_COST);
        let tasks = cpu.tasks_for(work_per_column.saturating_mul(columns.len()));
        let busy_threads = threads.min(tasks);

        // Each thread reads all the weights but only its share of the rows, so more threads make weights matter more.
        let has_larger_weights =
            depth * group_columns * threads.div_ceil(2) > self.rows.units() * self.footprint;
        // The blocks that each thread gets if they have half the usual minimum of rows.
        let blocks_per_thread = self.rows.len() / (MIN_BLOCK_ROWS / 2 * threads);

        let mut parts = Parts { down: self.parts_that_fit_the_cache(tasks), across: 1 };
        if parts.down < tasks && has_larger_weights && blocks_per_thread == 0 {
            let panels = columns.units();
            let wide_blocks = (panels / (MIN_BLOCK_PANELS * threads)).max(1) * threads;
            parts.across = tasks.div_ceil(parts.down).min(wide_blocks).min(panels);
            parts.down = parts.down.max(busy_threads.div_ceil(parts.across));
        } else if tasks > 1 {
            let row_tasks = if has_larger_weights { tasks.min(blocks_per_thread * threads) } else { tasks };
            parts.down = parts.down.max(row_tasks).next_multiple_of(busy_threads);
        }
        Division::new(cpu, self.rows, columns, parts)
    }

    /// The parts that the rows need for each block of the left operand to stay in the cache.
    fn parts_that_fit_the_cache(&self, tasks: usize) -> usize {
        let cached_units = (BLOCK_LEN / self.footprint).max(MIN_BLOCK_ROWS.div_ceil(self.rows.unit_len));
        let parts_per_image = self.rows.units_per_section().div_ceil(cached_units);
        if parts_per_image > 1 {
            return self.rows.sections * parts_per_image;
        }
        // Each image is a block anyway, so a task may take several.
        self.rows.sections.min(tasks)
    }
}

/// Computes `out = epilogue(rows * weights)` on this thread, in the arithmetic that the weights are packed for.
pub(super) fn gemm(
    cpu: &CpuContext,
    rows: Rows,
    weights: Packed,
    epilogue: &EpilogueArgs,
    out: MatrixMut,
) -> Result<()> {
    if !weights.packing().is_integer() {
        ukernel::gemm(rows, weights, epilogue, out);
        return Ok(());
    }
    cpu.with_scratch(ukernel::integer_scratch_len(&rows, out.rows(), weights), |scratch| {
        ukernel::gemm_integer(rows, weights, epilogue, out, scratch);
        Ok(())
    })
}

/// Computes `out = epilogue(x * weights)` on all threads.
pub(super) fn multiply(
    cpu: &CpuContext,
    x: Matrix,
    weights: &Weights,
    epilogue: &EpilogueArgs,
    out: MatrixMut,
) -> Result<()> {
    let rows = out.rows();
    let division = ProductSize::of_matrix(rows, weights.packing).divide(cpu);
    multiply_divided(cpu, &division, x, weights, epilogue, out)
}

/// Like [`multiply`], with a division that was made beforehand. Each group has its own columns of `x` and `out`.
pub(super) fn multiply_divided(
    cpu: &CpuContext,
    division: &Division,
    x: Matrix,
    weights: &Weights,
    epilogue: &EpilogueArgs,
    out: MatrixMut,
) -> Result<()> {
    let depth = weights.packing.depth();
    division.run(cpu, out, |block, out| {
        let group = block.columns.section;
        let x = x.block(block.rows.global.clone(), group * depth..(group + 1) * depth);
        let weights = weights.packed(group)?.columns(block.columns.local);
        gemm(cpu, x.into(), weights, &epilogue.block(block.rows.global, block.columns.global), out)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::Isa;

    #[test]
    fn small_images_with_large_weights_occupy_many_threads() {
        for isa in Isa::available() {
            let classifier = ProductSize::of_matrix(8, Packing::for_gemm(isa, 2048, 1000));
            let pointwise = ProductSize::of_matrix(8 * 7 * 7, Packing::for_gemm(isa, 2048, 512));
            let three_by_three = ProductSize {
                rows: Axis { sections: 8, section_len: 7 * 7, unit_len: 7 },
                footprint: 7 * 512,
                packing: Packing::for_gemm(isa, 9 * 512, 512),
                groups: 1,
            };
            for size in [classifier, pointwise, three_by_three] {
                for threads in [3, 16, 64] {
                    let tasks = size.divide(&CpuContext::new(isa, threads)).tasks();
                    assert!(tasks >= threads, "{tasks} tasks for {threads} threads on {isa}");
                }
            }
        }
    }
}
