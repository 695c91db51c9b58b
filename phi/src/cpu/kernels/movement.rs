//! Transposition and concatenation, on all threads.

use std::sync::Arc;

use ukernel::{Matrix, MatrixMut};

use super::F32;
use super::units;
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Concat, Op, Transpose, along};
use crate::strided::{self, Walk};
use crate::{DenseTensor, DeviceContext, Result};

register!(Permute, "blocked", F32);
register!(Join, "rows", F32);

struct Permute(Transpose);

impl Prepare for Permute {
    type Op = Transpose;

    fn prepare(op: &Transpose, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Permute {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Permute {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, x) = (context.cpu(), inputs[0].data::<f32>()?);
        let mut walk = Walk::new(outputs[0].dims(), [&self.0.permute(&strided::dense(inputs[0].dims()))]);
        let (columns, [across]) = walk.pop();
        if across <= 1 {
            return cpu.split(outputs[0].data_mut()?, columns, MOVE_COST, |rows, out| {
                for (row, [start]) in out.chunks_exact_mut(columns).zip(walk.offsets(rows.start)) {
                    row.copy_from_slice(&x[start as usize..][..columns]);
                }
                Ok(())
            });
        }
        let (rows, [1]) = walk.pop() else { return self.0.reference(inputs, outputs) };
        cpu.split_planes(outputs[0].data_mut()?, [rows, columns], MOVE_COST, |plane, part, out| {
            let [start] = walk.at(plane);
            let source =
                Matrix::strided(&x[start as usize + part.start..], columns, part.len(), across as usize);
            ukernel::transpose(cpu.isa(), source, MatrixMut::new(out, columns));
            Ok(())
        })
    }
}

struct Join(Concat);

impl Prepare for Join {
    type Op = Concat;

    fn prepare(op: &Concat, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Join {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Join {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        /// The elements that all operands take turns on, so that the result is written in one pass.
        const BAND: usize = 4 << 10;
        let [rows, ..] = along(&outputs[0], self.0.axis)?;
        let width = outputs[0].numel() / rows;
        let band_rows = BAND.div_ceil(width);
        context.cpu().split(outputs[0].data_mut()?, width, MOVE_COST, |own, out| {
            for (first, band) in own.step_by(band_rows).zip(out.chunks_mut(band_rows * width)) {
                let mut start = 0;
                for input in inputs.iter().filter(|input| input.numel() > 0) {
                    let len = input.numel() / rows;
                    let parts = units(input.data()?, first..rows, len).chunks_exact(len);
                    band.chunks_exact_mut(width)
                        .zip(parts)
                        .for_each(|(row, part)| row[start..][..len].copy_from_slice(part));
                    start += len;
                }
            }
            Ok(())
        })
    }
}
