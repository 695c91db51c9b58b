//! Transposed convolution as a dense one.
//!
//! With stride `s`, each cell of `s x s` result pixels is an ordinary convolution of the image, with one
//! set of output channels per pixel of the cell. A band of cells is computed and then spread out.

use std::ops::Range;

use ukernel::{Arithmetic, Image, MatrixMut, Packing, Source, Tail};

use super::dims4;
use super::product::{Finish, Weights};
use super::strip::{Windows, images};
use crate::cpu::{MOVE_COST, with_scratch};
use crate::ops::{Conv2dTranspose, Sweep};
use crate::registry::{Decline, Kernel, Prepare, Site, require};
use crate::{DType, DenseTensor, DeviceContext, Layout, Result};

register!(TransposedConv, "gemm", layout(Layout::Nhwc));

/// The result elements in a band: few enough to stay in the cache until they are spread out.
const BAND: usize = 32 << 10;

struct TransposedConv {
    op: Conv2dTranspose,
    weights: Weights,
    /// The size of the dense filter.
    taps: [usize; 2],
    finish: Finish,
}

impl Prepare for TransposedConv {
    type Op = Conv2dTranspose;

    fn prepare(op: &Conv2dTranspose, site: &Site) -> Result<Self, Decline> {
        let filter = site.constant(1).ok_or("the filter is computed at run time")?;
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
        let weights =
            Weights::pack(Packing::for_gemm(site.context.cpu().isa(), depth, columns), matrix, [columns, 1])?;
        Ok(Self { op: op.clone(), weights, taps, finish: Finish::new(op.epilogue)? })
    }
}

impl Kernel for TransposedConv {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, image) = (context.cpu(), images(inputs[0].data()?, inputs[0].dims()));
        let ([down, across], dims @ [_, height, width, channels]) = self.op.geometry(inputs)?;
        let cells = Cells {
            down,
            across,
            per_line: (across.before + width).div_ceil(across.stride),
            width,
            channels,
        };
        let [depth, columns] = self.weights.packing.size();
        let (line_len, band_lines) =
            (width * channels, (BAND / (cells.per_line * columns)).max(1) * down.stride);

        self.finish.around(inputs, &dims, &mut outputs[0], |tail, out| {
            let residual = tail.residual.and(self.op.epilogue.residual_in(inputs));
            let residual = residual.map(DenseTensor::data::<f32>).transpose()?;
            cpu.split_planes(out, [height, line_len], depth + MOVE_COST, |index, lines, out| {
                for (first, band) in lines.step_by(band_lines).zip(out.chunks_mut(band_lines * line_len)) {
                    self.band(image(index), &cells, tail.bias, first, band)?;
                    if let Some(residual) = residual {
                        let residual =
                            Source::Strided(&residual[(index * height + first) * line_len..], [0, 1]);
                        ukernel::binary(
                            cpu.isa(),
                            Arithmetic::Add,
                            [Source::Output, residual],
                            band.len(),
                            band,
                        );
                    }
                    ukernel::map(cpu.isa(), tail.activation, tail.affine, None, band);
                }
                Ok(())
            })
        })
    }

    fn absorbs(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl TransposedConv {
    /// Computes the result lines from `first` on, with their bias.
    fn band(
        &self,
        image: Image,
        cells: &Cells,
        bias: Option<&[f32]>,
        first: usize,
        out: &mut [f32],
    ) -> Result<()> {
        let sweeps = [(image.height, self.taps[0]), (image.width, self.taps[1])].map(|(input, taps)| Sweep {
            input,
            taps,
            stride: 1,
            dilation: 1,
            before: taps - 1,
            after: taps - 1,
        });
        let windows = Windows { image, channels: 0..image.channels, sweeps, per_line: cells.per_line };
        let lines = cells.lines_for(first..first + out.len() / (cells.width * cells.channels));
        let [_, columns] = self.weights.packing.size();
        with_scratch((lines.len() * cells.per_line + 1) * columns, |scratch| {
            let (sums, cell_bias) = scratch.split_at_mut(scratch.len() - columns);
            let bias = bias.map(|bias| {
                cell_bias.chunks_exact_mut(bias.len()).for_each(|pixel| pixel.copy_from_slice(bias));
                &*cell_bias
            });
            windows.with_rows(lines, |rows| {
                ukernel::gemm(
                    rows,
                    self.weights.packed(0)?,
                    &Tail { bias, ..Tail::default() },
                    MatrixMut::new(sums, columns),
                );
                Ok(())
            })?;
            cells.spread(sums, first, out);
            Ok(())
        })
    }
}

/// The grid of cells over a result, which the padding crops.
struct Cells {
    down: Sweep,
    across: Sweep,
    per_line: usize,
    width: usize,
    channels: usize,
}

impl Cells {
    fn lines_for(&self, pixel_lines: Range<usize>) -> Range<usize> {
        let Sweep { before, stride, .. } = self.down;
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
