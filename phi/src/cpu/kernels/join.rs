//! Concatenating and splitting. Both see the whole tensor as rows, each of which has a run of every part.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::bits::{Bits, with_bits};
use crate::cpu::CpuContext;
use crate::cpu::split::{Segment, SharedSlice, segments};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Concat, Split, along};
use crate::{DType, DenseTensor, DeviceContext, Result};

register!(ConcatKernel, "rows", DType::ALL);
register!(SplitKernel, "rows", DType::ALL);

/// The elements of the whole that all parts take turns on. They stay in the cache, so the whole is passed once.
const BAND: usize = 4 << 10;

/// Where a part lies in each row of the whole.
struct Part {
    /// The index of its tensor among the operands, or the results.
    tensor: usize,
    columns: Range<usize>,
}

/// How the whole is made of parts.
struct Partition {
    rows: usize,
    /// The length of a row of the whole.
    width: usize,
    /// The parts that are not empty, from left to right.
    parts: Vec<Part>,
}

/// Elements that are contiguous in a part. In the whole they are runs, one in each of some neighbouring rows.
struct Block {
    /// The index of the part in [`Partition::parts`].
    part: usize,
    in_part: Range<usize>,
    /// The offset of the first run in the whole.
    in_whole: usize,
    run_len: usize,
}

impl Partition {
    fn new<'a>(
        whole: &DenseTensor,
        axis: i64,
        tensors: impl Iterator<Item = &'a DenseTensor>,
    ) -> Result<Self> {
        let [rows, ..] = along(whole, axis)?;
        let mut parts = Vec::new();
        let mut width = 0;
        for (tensor, part) in tensors.enumerate() {
            if part.numel() > 0 {
                let end = width + part.numel() / rows;
                parts.push(Part { tensor, columns: width..end });
                width = end;
            }
        }
        Ok(Self { rows, width, parts })
    }

    /// The elements of the whole that a task takes together. Long rows may be cut anywhere, as there may be only one.
    fn unit_len(&self) -> usize {
        if self.width < BAND { self.width } else { 1 }
    }

    /// Visits the blocks that make up a range of [units](Self::unit_len) of the whole.
    fn for_each_block(&self, units: Range<usize>, mut visit: impl FnMut(Block) -> Result<()>) -> Result<()> {
        if self.width < BAND {
            let band_rows = BAND.div_ceil(self.width);
            for first_row in units.clone().step_by(band_rows) {
                let rows = first_row..units.end.min(first_row + band_rows);
                for (index, part) in self.parts.iter().enumerate() {
                    visit(self.block(index, rows.clone(), part.columns.clone()))?;
                }
            }
            return Ok(());
        }
        for Segment { index: row, within } in segments(units, self.width) {
            let first_part = self.parts.partition_point(|part| part.columns.end <= within.start);
            let end_part = self.parts.partition_point(|part| part.columns.start < within.end);
            for index in first_part..end_part {
                let columns = &self.parts[index].columns;
                let shared = columns.start.max(within.start)..columns.end.min(within.end);
                visit(self.block(index, row..row + 1, shared))?;
            }
        }
        Ok(())
    }

    /// The block at these rows and columns of the whole. It must have one row, or all the columns of its part.
    fn block(&self, part: usize, rows: Range<usize>, columns: Range<usize>) -> Block {
        let own = &self.parts[part].columns;
        let start = rows.start * own.len() + columns.start - own.start;
        Block {
            part,
            in_part: start..start + rows.len() * columns.len(),
            in_whole: rows.start * self.width + columns.start,
            run_len: columns.len(),
        }
    }
}

struct ConcatKernel {
    axis: i64,
}

impl Prepare for ConcatKernel {
    type Op = Concat;

    fn prepare(op: &Concat, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { axis: op.axis })
    }
}

impl Kernel for ConcatKernel {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let partition = Partition::new(&context.outputs[0], self.axis, context.inputs.iter().copied())?;
        Ok(Arc::new(ConcatLaunch(partition)))
    }

    fn may_extend(&self) -> bool {
        true
    }
}

struct ConcatLaunch(Partition);

impl ConcatLaunch {
    /// Fills the rest of a whole that has grown out of its first part, and so has only one row.
    fn append<T: Bits>(parts: &[&DenseTensor], mut rest: &mut [T]) -> Result<()> {
        for part in parts.iter().filter(|part| part.numel() > 0) {
            let (own, later) = rest.split_at_mut(part.numel());
            own.copy_from_slice(T::of(part)?);
            rest = later;
        }
        Ok(())
    }

    fn concat<T: Bits>(&self, cpu: &CpuContext, inputs: &[&DenseTensor], whole: &mut [T]) -> Result<()> {
        let Self(partition) = self;
        if inputs[0].numel() > 0 && !inputs[0].has_data() {
            return Self::append(&inputs[1..], &mut whole[inputs[0].numel()..]);
        }
        cpu.split(whole, partition.unit_len(), T::MOVE_COST, |units, out| {
            let first_element = units.start * partition.unit_len();
            partition.for_each_block(units, |block| {
                let source = &T::of(inputs[partition.parts[block.part].tensor])?[block.in_part];
                let rows = out[block.in_whole - first_element..].chunks_mut(partition.width);
                if block.run_len == 1 {
                    // A call to `memcpy` would cost more than the element does.
                    for (row, &element) in rows.zip(source) {
                        row[0] = element;
                    }
                    return Ok(());
                }
                for (row, run) in rows.zip(source.chunks_exact(block.run_len)) {
                    row[..block.run_len].copy_from_slice(run);
                }
                Ok(())
            })
        })
    }
}

impl Launch for ConcatLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        with_bits!(outputs[0].dtype(), T => self.concat(context.cpu(), inputs, T::of_mut(&mut outputs[0])?))
    }
}

struct SplitKernel {
    axis: i64,
}

impl Prepare for SplitKernel {
    type Op = Split;

    fn prepare(op: &Split, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { axis: op.axis })
    }
}

impl Kernel for SplitKernel {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let partition = Partition::new(context.inputs[0], self.axis, context.outputs.iter())?;
        Ok(Arc::new(SplitLaunch(partition)))
    }
}

struct SplitLaunch(Partition);

impl SplitLaunch {
    fn split<T: Bits>(&self, cpu: &CpuContext, whole: &[T], outputs: &mut [DenseTensor]) -> Result<()> {
        let Self(partition) = self;
        let mut parts = SmallVec::<[SharedSlice<T>; 8]>::new();
        for output in outputs.iter_mut().filter(|output| output.numel() > 0) {
            parts.push(SharedSlice::new(T::of_mut(output)?));
        }
        let units = partition.rows * partition.width / partition.unit_len();
        cpu.split_range(units, whole.len().saturating_mul(T::MOVE_COST), |own| {
            partition.for_each_block(own, |block| {
                // SAFETY: the tasks have disjoint ranges of the whole, each element of which has one place in one part.
                let target = unsafe { parts[block.part].part(block.in_part) };
                let rows = whole[block.in_whole..].chunks(partition.width);
                for (run, row) in target.chunks_exact_mut(block.run_len).zip(rows) {
                    run.copy_from_slice(&row[..block.run_len]);
                }
                Ok(())
            })
        })
    }
}

impl Launch for SplitLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        with_bits!(inputs[0].dtype(), T => self.split(context.cpu(), T::of(inputs[0])?, outputs))
    }
}
