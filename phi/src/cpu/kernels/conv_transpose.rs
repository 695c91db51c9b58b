//! Transposed convolution as a dense one.
//!
//! With stride `s`, each cell of `s x s` result pixels is an ordinary convolution of the image, with one
//! set of output channels per pixel of the cell. A band of cells is computed and then spread out.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{Arithmetic, EpilogueArgs, MatrixMut, Packing, Source};

use super::F32;
use super::dims4;
use super::lines::{self, Band, ByLines, Geometry};
use super::product::{PreparedEpilogue, with_repeated_bias};
use super::strip::Windows;
use super::weights::Weights;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Conv2dTranspose, WindowAxis};
use crate::{DType, DenseTensor, DeviceContext, Layout, Result};

register!(TransposedConv, "gemm", F32, layout(Layout::Nhwc));

/// The result elements in a band: few enough to stay in the cache until they are spread out.
const BAND: usize = 32 << 10;

pub(super) struct TransposedConv {
    op: Conv2dTranspose,
    weights: Weights,
    /// The size of the dense filter.
    taps: [usize; 2],
    finish: PreparedEpilogue,
}

impl Prepare for TransposedConv {
    type Op = Conv2dTranspose;

    fn prepare(op: &Conv2dTranspose, context: &PrepareContext) -> Result<Self, Decline> {
        let filter = context.constant(1).ok_or("the filter is computed at run time")?;
        require(op.groups == 1 && op.window.dilation == [1, 1], "it is grouped or dilated")?;
        let ([inputs, outputs, height, width], stride) =
            (dims4(filter.dims()), op.window.stride.map(|s| s as usize));
        require(
            (1..=height).contains(&stride[0]) && (1..=width).contains(&stride[1]),
            "the stride skips pixels",
        )?;
        let taps = [height.div_ceil(stride[0]), width.div_ceil(stride[1])];
        let (depth, columns) = (taps[0] * taps[1] * inputs, stride[0] * stride[1] * outputs);

        let mut dense = DenseTensor::zeros(DType::F32, &[depth, columns])?;
        let matrix = dense.data_mut::<f32>()?;
        for (index, &weight) in filter.data::<f32>()?.iter().enumerate() {
            let (pair, y, x) = (index / (height * width), index / width % height, index % width);
            let tap = (taps[0] - 1 - y / stride[0]) * taps[1] + taps[1] - 1 - x / stride[1];
            let phase = y % stride[0] * stride[1] + x % stride[1];
            matrix[(tap * inputs + pair / outputs) * columns + phase * outputs + pair % outputs] = weight;
        }
        let weights = Weights::pack(
            Packing::for_gemm(context.device.cpu().isa(), depth, columns),
            matrix,
            [columns, 1],
        )?;
        Ok(Self { op: op.clone(), weights, taps, finish: PreparedEpilogue::new(op.epilogue)? })
    }
}

impl Kernel for TransposedConv {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl Launch for TransposedConv {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (geometry, work) =
            (Geometry::of_transposed(&self.op, inputs)?, self.weights.packing.size()[0] + MOVE_COST);
        lines::run(self, context.cpu(), &geometry, work, inputs, &mut outputs[0])
    }
}

impl ByLines for TransposedConv {
    fn finish(&self) -> &PreparedEpilogue {
        &self.finish
    }

    fn lines(
        &self,
        cpu: &CpuContext,
        band: Band,
        geometry: &Geometry,
        lines: Range<usize>,
        tail: &EpilogueArgs,
        out: &mut [f32],
    ) -> Result<()> {
        let ([down, across], [_, _, width, channels], image) = (geometry.sweeps, geometry.dims, band.image);
        let cells = Cells {
            down,
            across,
            per_line: (across.before + width).div_ceil(across.stride),
            width,
            channels,
        };
        let sweeps = [(down.input, self.taps[0]), (across.input, self.taps[1])].map(|(input, taps)| {
            WindowAxis { input, taps, stride: 1, dilation: 1, before: taps - 1, after: taps - 1 }
        });
        let windows = Windows {
            image,
            channels: 0..image.channels,
            sweeps: band.shift(sweeps),
            per_line: cells.per_line,
        };
        let [_, columns] = self.weights.packing.size();
        let step = (BAND / (cells.per_line * columns)).max(1) * down.stride;
        with_repeated_bias(cpu, tail.bias, columns, |bias| {
            for (index, out) in out.chunks_mut(step * width * channels).enumerate() {
                let (first, pixels) = (lines.start + index * step, index * step * width);
                let lines = cells.lines_for(first..first + out.len() / (width * channels));
                cpu.with_scratch(lines.len() * cells.per_line * columns, |sums| {
                    windows.with_rows(cpu, lines, |rows| {
                        let tail = EpilogueArgs { bias, ..EpilogueArgs::default() };
                        ukernel::gemm(rows, self.weights.packed(0)?, &tail, MatrixMut::new(sums, columns));
                        Ok(())
                    })?;
                    cells.spread(sums, first, out);
                    Ok(())
                })?;
                if let Some(residual) =
                    tail.block(pixels..pixels + out.len() / channels, 0..channels).residual
                {
                    let sources = [Source::Output, Source::Strided(residual.as_slice(), [0, 1])];
                    ukernel::binary(cpu.isa(), Arithmetic::Add, sources, out.len(), out);
                }
                ukernel::map(cpu.isa(), tail.activation, tail.affine, None, out);
            }
            Ok(())
        })
    }
}

/// The grid of cells over a result, which the padding crops.
struct Cells {
    down: WindowAxis,
    across: WindowAxis,
    per_line: usize,
    width: usize,
    channels: usize,
}

impl Cells {
    fn lines_for(&self, pixel_lines: Range<usize>) -> Range<usize> {
        let WindowAxis { before, stride, .. } = self.down;
        (pixel_lines.start + before) / stride..(pixel_lines.end + before).div_ceil(stride)
    }

    /// Copies the pixels of the result lines from `first` on out of the cells that hold them.
    fn spread(&self, cells: &[f32], first: usize, out: &mut [f32]) {
        let run = self.across.stride * self.channels;
        let cell_len = self.down.stride * run;
        let cropped = self.across.before * self.channels;
        for (y, line) in ((first + self.down.before) % self.down.stride..)
            .zip(out.chunks_exact_mut(self.width * self.channels))
        {
            let start = y / self.down.stride * self.per_line * cell_len + y % self.down.stride * run;
            let cells = &cells[start + cropped / run * cell_len..];
            let (partial, rest) = line.split_at_mut(line.len().min(run - cropped % run));
            partial.copy_from_slice(&cells[cropped % run..][..partial.len()]);
            for (to, from) in rest.chunks_mut(run).zip(cells.chunks(cell_len).skip(1)) {
                copy_short(to, from);
            }
        }
    }
}

/// Fills `to` from the start of `from`. A call to `memcpy` would cost more than a few elements do.
#[inline]
fn copy_short(to: &mut [f32], from: &[f32]) {
    match to {
        [a] => *a = from[0],
        [a, b] => (*a, *b) = (from[0], from[1]),
        _ => to.copy_from_slice(&from[..to.len()]),
    }
}
