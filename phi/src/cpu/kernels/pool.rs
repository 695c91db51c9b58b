//! Pooling, and reductions over neighbouring axes: both fold rows of channels.

use std::sync::Arc;

use ukernel::{Fold, Matrix};

use super::F32;
use super::strip::images;
use super::{dims4, units};
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Op, Pool2d, PoolRegion, Pooling, Reduce, Reduction};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Pool, "vector", F32, layout(Layout::Nhwc));
register!(Sum, "vector", F32);

struct Pool(Pool2d);

impl Prepare for Pool {
    type Op = Pool2d;

    fn prepare(op: &Pool2d, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Pool {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Pool {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, x, op) = (context.cpu(), inputs[0].data::<f32>()?, &self.0);
        let [batch, height, width, channels] = dims4(outputs[0].dims());
        let out = outputs[0].data_mut()?;
        if op.region == PoolRegion::Adaptive([1, 1]) && op.pooling != Pooling::Max {
            let pixels = x.len() / (batch * channels);
            return sum_rows(cpu, x, [pixels, channels], pixels as f32, out);
        }
        let (fold, start) = if op.pooling == Pooling::Max { (Fold::Max, f32::MIN) } else { (Fold::Sum, 0.0) };
        let (regions, image) = (op.regions(inputs[0])?, images(x, inputs[0].dims()));
        cpu.split(out, width * channels, MOVE_COST * x.len().div_ceil(out.len()), |lines, out| {
            // Folding whole lines first leaves a short horizontal fold, and both run over long vectors.
            cpu.with_scratch(inputs[0].dims()[2] * channels, |folded| {
                for (line, out) in lines.zip(out.chunks_exact_mut(width * channels)) {
                    let (image, rows) = (image(line / height), regions[0].span(line % height));
                    folded.fill(start);
                    let band = Matrix::new(units(image.data, rows.0.clone(), folded.len()), folded.len());
                    ukernel::fold_rows(cpu.isa(), fold, band, folded);
                    out.fill(start);
                    for (position, out) in out.chunks_exact_mut(channels).enumerate() {
                        let columns = regions[1].span(position);
                        ukernel::fold_rows(
                            cpu.isa(),
                            fold,
                            Matrix::new(units(folded, columns.0.clone(), channels), channels),
                            out,
                        );
                        divide(out, op.divisor(&rows, &columns) as f32);
                    }
                }
                Ok(())
            })
        })
    }
}

struct Sum(Reduce);

impl Prepare for Sum {
    type Op = Reduce;

    fn prepare(op: &Reduce, context: &PrepareContext) -> Result<Self, Decline> {
        require(matches!(op.reduction, Reduction::Sum | Reduction::Mean), "it is not a sum or a mean")?;
        let reduced = op.reduced(context.inputs[0].rank().ok_or("the rank is not known")?)?;
        let runs = reduced.chunk_by(bool::eq).filter(|run| run[0]).count();
        require(runs == 1, "the reduced axes are not neighbours")?;
        Ok(Self(op.clone()))
    }
}

impl Kernel for Sum {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for Sum {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (x, dims) = (inputs[0].data::<f32>()?, inputs[0].dims());
        if x.is_empty() {
            return self.0.reference(inputs, outputs);
        }
        let kept_last = self.0.reduced(dims.len())?.into_iter().zip(dims).rev().take_while(|axis| !axis.0);
        let (rows, columns) = (x.len() / outputs[0].numel(), kept_last.map(|axis| axis.1).product());
        let divisor = if self.0.reduction == Reduction::Mean { rows as f32 } else { 1.0 };
        sum_rows(context.cpu(), x, [rows, columns], divisor, outputs[0].data_mut()?)
    }
}

/// Sums the rows of each matrix in `x`, and divides.
fn sum_rows(
    cpu: &CpuContext,
    x: &[f32],
    [rows, columns]: [usize; 2],
    divisor: f32,
    out: &mut [f32],
) -> Result<()> {
    /// The elements in a partial sum. It is fixed, so that the order does not depend on the threads.
    const PART: usize = 16 << 10;
    let part_rows = PART.div_ceil(columns);
    let parts = rows.div_ceil(part_rows);
    cpu.with_scratch(out.len() * parts, |partial| {
        cpu.split(partial, columns, rows.min(part_rows) * MOVE_COST / 2, |own, partial| {
            for (index, sums) in own.zip(partial.chunks_exact_mut(columns)) {
                let (matrix, first) = (index / parts * rows, index % parts * part_rows);
                sum_into(cpu, units(x, matrix + first..matrix + rows.min(first + part_rows), columns), sums);
            }
            Ok(())
        })?;
        for (out, partial) in out.chunks_exact_mut(columns).zip(partial.chunks_exact(parts * columns)) {
            sum_into(cpu, partial, out);
        }
        divide(out, divisor);
        Ok(())
    })
}

fn sum_into(cpu: &CpuContext, rows: &[f32], sums: &mut [f32]) {
    if let [sum] = sums {
        // A single column would use one lane, so it is summed as a wide matrix and a remainder.
        let mut lanes = [0.0; 32];
        let (body, rest) = rows.split_at(rows.len() - rows.len() % lanes.len());
        sum_into(cpu, body, &mut lanes);
        *sum = lanes.iter().chain(rest).sum();
    } else {
        sums.fill(0.0);
        ukernel::fold_rows(cpu.isa(), Fold::Sum, Matrix::new(rows, sums.len()), sums);
    }
}

fn divide(values: &mut [f32], divisor: f32) {
    if divisor != 1.0 {
        values.iter_mut().for_each(|value| *value /= divisor);
    }
}
