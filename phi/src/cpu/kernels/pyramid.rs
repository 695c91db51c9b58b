//! 3x3 convolutions over the levels of a pyramid, a line at a time.
//!
//! A level of full size is an ordinary convolution. A smaller one has all nine taps of a line computed by one
//! product, and keeps its last two such lines, which are all that a line of the result can need.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Image, Matrix, MatrixMut, Packed, Packing};

use super::F32;
use super::dims4;
use super::strip::{Windows, images};
use super::weights::order_by_tap;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Op, Pyramid, WindowAxis};
use crate::{DenseTensor, DeviceContext, Result};

register!(ByLine, "lines", F32);

/// The lines of the result that stay in the cache until every level is added.
const STEP: usize = 4;
/// Each task computes a line or two of taps that its neighbours compute too.
const MIN_TASK_LINES: usize = 32;

struct ByLine(Pyramid);

impl Prepare for ByLine {
    type Op = Pyramid;

    fn prepare(op: &Pyramid, _: &PrepareContext) -> Result<Self, Decline> {
        require(op.scales.iter().skip(1).all(|&scale| scale > 1), "a later level has the full size")?;
        Ok(Self(op.clone()))
    }
}

impl Kernel for ByLine {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for ByLine {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let ([batch, height, width, channels], isa) = (dims4(outputs[0].dims()), context.cpu().isa());
        let operands = || inputs[1..].chunks(2).zip(self.0.scales.iter().copied());
        let fills = |(level, scale): (&[&DenseTensor], usize)| {
            let [images, lines, pixels, depth] = dims4(level[0].dims());
            [images, lines * scale, pixels * scale] == [batch, height, width] && depth > 0
        };
        if !operands().all(fills) {
            return self.0.reference(inputs, outputs);
        }
        let packing = |(level, scale): (&[&DenseTensor], usize)| match (level[0].dims()[3], scale) {
            (depth, 1) => Packing::for_gemm(isa, 9 * depth, channels),
            (depth, _) => Packing::for_gemm(isa, depth, 9 * channels),
        };
        let (cpu, line_len) = (context.cpu().with_tasks_up_to(height / MIN_TASK_LINES), width * channels);
        let work = self.0.multiply_adds(inputs) as usize + MOVE_COST * self.0.scales.len();
        for (index, out) in outputs[0].data_mut()?.chunks_exact_mut(height * line_len).enumerate() {
            cpu.with_scratch(operands().map(|level| packing(level).storage_len()).sum(), |mut storage| {
                let mut levels = Vec::new();
                for level @ (pair, scale) in operands() {
                    let (packing, filters) = (packing(level), images(pair[1].data()?, pair[1].dims()));
                    let storage = storage.split_off_mut(..packing.storage_len()).unwrap_or_default();
                    let weights = pack(packing, filters(index % pair[1].dims()[0]), scale, storage);
                    levels.push(Level {
                        image: images(pair[0].data()?, pair[0].dims())(index),
                        weights,
                        scale,
                    });
                }
                cpu.split(out, line_len, work, |lines, out| fill(&cpu, &levels, channels, lines, out))
            })?;
        }
        Ok(())
    }
}

struct Level<'a> {
    image: Image<'a>,
    weights: Packed<'a>,
    scale: usize,
}

/// `filter` has a pixel of taps for each input channel. At full size the taps are rows instead of columns.
fn pack<'a>(packing: Packing, filter: Image, scale: usize, storage: &'a mut [f32]) -> Packed<'a> {
    let [_, columns] = packing.size();
    if scale > 1 {
        return packing.pack(filter.data, [columns, 1], storage);
    }
    let mut by_tap = vec![0.0; filter.data.len()];
    order_by_tap(filter.data, 9, columns, &mut by_tap);
    packing.pack(&by_tap, [columns, 1], storage)
}

fn fill(
    cpu: &CpuContext,
    levels: &[Level],
    channels: usize,
    lines: Range<usize>,
    out: &mut [f32],
) -> Result<()> {
    let (full, small) = levels.split_at(levels.iter().take_while(|level| level.scale == 1).count());
    let (line_len, ring_len) =
        (out.len() / lines.len(), |level: &Level| 2 * level.image.width * 9 * channels);
    cpu.with_scratch(small.iter().map(ring_len).sum(), |mut scratch| {
        let ring =
            |level| Ring { taps: scratch.split_off_mut(..ring_len(level)).unwrap_or_default(), next: 0 };
        let mut rings: Vec<_> = small.iter().map(ring).collect();
        for (first, out) in lines.step_by(STEP).zip(out.chunks_mut(STEP * line_len)) {
            match full.first() {
                Some(level) => {
                    level.convolve(cpu, first..first + out.len() / line_len, MatrixMut::new(out, channels))?
                }
                None => out.fill(0.0),
            }
            for (level, ring) in small.iter().zip(&mut rings) {
                for (line, out) in (first..).zip(out.chunks_exact_mut(line_len)) {
                    ukernel::add_taps(cpu.isa(), ring.under(level, line), channels, level.scale, out);
                }
            }
        }
        Ok(())
    })
}

impl Level<'_> {
    fn convolve(&self, cpu: &CpuContext, lines: Range<usize>, out: MatrixMut) -> Result<()> {
        let image = self.image;
        let sweeps = [image.height, image.width].map(|input| WindowAxis {
            input,
            taps: 3,
            stride: 1,
            dilation: 1,
            before: 1,
            after: 1,
        });
        Windows { image, channels: 0..image.channels, sweeps, per_line: image.width }.with_rows(
            cpu,
            lines,
            |rows| {
                ukernel::gemm(rows, self.weights, &EpilogueArgs::default(), out);
                Ok(())
            },
        )
    }
}

/// The taps of an even and an odd line of a level.
struct Ring<'a> {
    taps: &'a mut [f32],
    /// The first line that has not been computed or passed.
    next: usize,
}

impl Ring<'_> {
    /// The taps under each filter row at a line of the result. Lines must come in order.
    fn under(&mut self, level: &Level, line: usize) -> [Option<&[f32]>; 3] {
        let (Image { data, height, width, channels }, len) = (level.image, self.taps.len() / 2);
        let rows =
            [0, 1, 2].map(|row| (line + row).checked_sub(1).map(|y| y / level.scale).filter(|&y| y < height));
        for y in rows.into_iter().flatten() {
            if y >= self.next {
                let pixels = Matrix::new(&data[y * width * channels..][..width * channels], channels);
                let taps = MatrixMut::new(&mut self.taps[y % 2 * len..][..len], len / width);
                ukernel::gemm(pixels.into(), level.weights, &EpilogueArgs::default(), taps);
                self.next = y + 1;
            }
        }
        rows.map(|y| Some(&self.taps[y? % 2 * len..][..len]))
    }
}
