//! Reading a tensor at some indices.

use std::sync::Arc;

use super::bits::{Bits, with_bits};
use crate::cpu::CpuContext;
use crate::cpu::split::{Segment, segments};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::Index;
use crate::strided::{self, Walk};
use crate::{DType, DenseTensor, DeviceContext, Element, Result, shape};

register!(Lookup, "runs", DType::ALL);

struct Lookup(Index);

impl Prepare for Lookup {
    type Op = Index;

    fn supports(_: &Index, context: &PrepareContext) -> Result<(), Decline> {
        let are_wide =
            context.inputs[1..].iter().all(|indices| matches!(indices.dtype, DType::I32 | DType::I64));
        require(are_wide, "the indices are narrow")
    }

    fn prepare(op: &Index, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Lookup {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let dims = context.inputs[0].dims();
        let first_axis = shape::axis(self.0.axis, dims.len())?;
        let after = &dims[first_axis + context.inputs.len() - 1..];
        // The indices broadcast to the axes that take the place of the indexed ones.
        let result = context.outputs[0].dims();
        let common = &result[first_axis..result.len() - after.len()];

        let mut axes = Vec::new();
        for (axis, indices) in (first_axis..).zip(&context.inputs[1..]) {
            let mut rows = Walk::new(common, [&strided::broadcast(indices.dims(), common.len())]);
            let (row_len, [step]) = rows.pop();
            let stride = dims[axis + 1..].iter().product();
            axes.push(IndexedAxis { extent: dims[axis], stride, rows, row_len, step: step as usize });
        }
        Ok(Arc::new(LookupLaunch {
            axes,
            block_len: dims[first_axis..].iter().product(),
            runs: common.iter().product(),
            run_len: after.iter().product(),
        }))
    }
}

/// An axis of the tensor, and how its indices broadcast.
struct IndexedAxis {
    extent: usize,
    stride: usize,
    /// Where each row of indices starts.
    rows: Walk<1>,
    row_len: usize,
    /// The distance between the indices of a row.
    step: usize,
}

impl IndexedAxis {
    /// Checks the indices, and moves the start of each run along this axis.
    fn advance<T: Element + Into<i64>>(&self, indices: &[T], starts: &mut [usize]) -> Result<()> {
        for (starts, [row]) in starts.chunks_exact_mut(self.row_len).zip(self.rows.offsets(0)) {
            for (column, start) in starts.iter_mut().enumerate() {
                let index = indices[row as usize + column * self.step].into();
                *start += Index::position(index, self.extent)? * self.stride;
            }
        }
        Ok(())
    }
}

/// A [`Lookup`] for operands of one size. The axes before the indexed ones divide the tensor into blocks, of which
/// each gives the same runs of consecutive elements.
struct LookupLaunch {
    axes: Vec<IndexedAxis>,
    block_len: usize,
    runs: usize,
    run_len: usize,
}

impl LookupLaunch {
    fn copy<T: Bits>(&self, cpu: &CpuContext, x: &[T], starts: &[usize], out: &mut [T]) -> Result<()> {
        let Self { block_len, runs, run_len, .. } = *self;
        cpu.split_planes(out, [runs * run_len, 1], T::MOVE_COST, |block, own, mut out| {
            let block = &x[block * block_len..];
            if run_len == 1 {
                for (element, &start) in out.iter_mut().zip(&starts[own]) {
                    *element = block[start];
                }
                return Ok(());
            }
            for Segment { index: run, within } in segments(own, run_len) {
                let (part, rest) = out.split_at_mut(within.len());
                part.copy_from_slice(&block[starts[run]..][within]);
                out = rest;
            }
            Ok(())
        })
    }
}

impl Launch for LookupLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        cpu.with_scratch(self.runs, |starts| {
            starts.fill(0);
            for (axis, indices) in self.axes.iter().zip(&inputs[1..]) {
                match indices.dtype() {
                    DType::I32 => axis.advance::<i32>(indices.data()?, starts)?,
                    _ => axis.advance::<i64>(indices.data()?, starts)?,
                }
            }
            with_bits!(inputs[0].dtype(), T => self.copy(cpu, T::of(inputs[0])?, starts, T::of_mut(&mut outputs[0])?))
        })
    }
}
