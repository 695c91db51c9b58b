//! Dense convolution with a quarter of the multiplications. [`ukernel::winograd`] has the method for a 3x3 filter.
//! A larger one is cut into 3x3 blocks, whose sums are added up before they are turned back into pixels.

use std::sync::Arc;
use std::sync::OnceLock;

use ukernel::winograd::{FILTER_TRANSFORM, POINTS, SIDE, Tiles, transform_image, transform_sums};
use ukernel::{EpilogueArgs, Image, Matrix, MatrixMut};

use super::F32;
use super::conv::DenseConv;
use super::dims4;
use super::product::PreparedEpilogue;
use super::strip::images;
use super::weights::Weights;
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::Conv2d;
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Winograd, "winograd", F32, layout(Layout::Nhwc), rank(1));

/// With fewer channels on either side, the transforms cost more than they save.
const MIN_CHANNELS: usize = 16;
/// The weights grow fourfold, so larger filters are left alone.
const MAX_WEIGHTS: usize = 3 << 19;
/// A larger filter than this waits for memory unless its image has [`MIN_TILES`].
const SMALL_WEIGHTS: usize = 160 << 10;
const MIN_TILES: usize = 16;
/// The elements of points and sums in a run of tiles: a part of the second-level cache.
const RUN: usize = 72 << 10;
/// Keeps the rows of a product out of each other's cache sets.
const SKEW: usize = 16;

struct Winograd {
    op: Conv2d,
    /// The filter's blocks, down and across.
    blocks: [usize; 2],
    /// A matrix for each point of each block. Beside a direct kernel, they are made when an image first needs them.
    points: OnceLock<Weights>,
    direct: Option<DenseConv>,
    finish: PreparedEpilogue,
}

impl Prepare for Winograd {
    type Op = Conv2d;

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let filter = context.constant(1).ok_or("the filter is computed at run time")?;
        let [outputs, inputs, height, width] = dims4(filter.dims());
        let is_plain = op.groups == 1 && op.window.stride == [1, 1] && op.window.dilation == [1, 1];
        require(
            is_plain && height % 3 == 0 && width % 3 == 0,
            "it is not made of dense 3x3 blocks with stride 1",
        )?;
        require(
            inputs.min(outputs) >= MIN_CHANNELS && filter.numel() <= MAX_WEIGHTS,
            "it would not be faster",
        )?;
        let (direct, blocks) = (DenseConv::prepare(op, context)?, [height / 3, width / 3]);
        let (points, direct) = match filter.numel() {
            ..SMALL_WEIGHTS => (transform_filters(direct.weights(), blocks)?.into(), None),
            _ => (OnceLock::new(), Some(direct)),
        };
        Ok(Self { op: op.clone(), blocks, points, direct, finish: PreparedEpilogue::new(op.epilogue)? })
    }
}

/// Blends each block's taps down and then across, a panel at a time.
fn transform_filters(direct: &Weights, [down, across]: [usize; 2]) -> Result<Weights> {
    fn blend(parts: &[f32], stride: usize, [a, b, c]: [f32; 3], out: &mut [f32]) {
        let parts = parts.iter().zip(&parts[stride..]).zip(&parts[2 * stride..]);
        out.iter_mut().zip(parts).for_each(|(out, ((x, y), z))| *out = a * x + b * y + c * z);
    }
    let ([depth, _], taps, mut row) = (direct.packing.size(), direct.elements()?, Vec::new());
    let packing = direct.packing.with_depth(depth / (9 * down * across));
    Weights::from_panels(packing, down * across * POINTS, |matrix, first_column, _, out| {
        let (block, point, tap) = (matrix / POINTS, matrix % POINTS, out.len());
        let [y, x] = [point / FILTER_TRANSFORM.len(), point % FILTER_TRANSFORM.len()];
        if x == 0 {
            let corner = first_column * depth + (block / across * 3 * across + block % across) * 3 * tap;
            row.resize(3 * tap, 0.0);
            blend(&taps[corner..], 3 * across * tap, FILTER_TRANSFORM[y], &mut row);
        }
        blend(&row, tap, FILTER_TRANSFORM[x], out);
    })
}

impl Kernel for Winograd {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl Launch for Winograd {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, image) = (context.cpu(), images(inputs[0].data()?, inputs[0].dims()));
        let (sweeps, dims @ [batch, height, width, channels]) = self.op.geometry(inputs)?;
        if let Some(direct) = &self.direct {
            if height.div_ceil(SIDE) * width.div_ceil(SIDE) < MIN_TILES {
                return direct.run(context, inputs, outputs);
            }
            if self.points.get().is_none() {
                // Calls that race make the same weights.
                _ = self.points.set(transform_filters(direct.weights(), self.blocks)?);
            }
        }
        let weights = self.points.get().ok_or_else(|| error!(Fatal, "the filter has no form"))?;
        let (padding, block) =
            (sweeps.map(|sweep| sweep.before as isize), self.block_size(cpu, weights, height, width));
        self.finish.around(inputs, &dims, &mut outputs[0], |tail, out| {
            let mut out = MatrixMut::new(out, channels);
            (0..batch).try_for_each(|index| {
                let own = index * height * width..(index + 1) * height * width;
                let tail = tail.block(own.clone(), 0..channels);
                cpu.split_matrix(out.block(own, 0..channels), block, |rows, columns, out| {
                    let (image, first_line) = (image(index), rows.start / width);
                    let band = Band { image, padding, first_line, width, weights, channels: columns.clone() };
                    self.band(cpu, &band, &tail.block(rows, columns), out)
                })
            })
        })
    }
}

/// Some channels in some lines of one result, from a multiple of [`SIDE`] on.
struct Band<'a> {
    image: Image<'a>,
    padding: [isize; 2],
    first_line: usize,
    width: usize,
    weights: &'a Weights,
    channels: std::ops::Range<usize>,
}

impl Winograd {
    /// Each run of tiles reads all the weights, so it should not have few tiles.
    fn min_run(&self) -> usize {
        if self.blocks == [1, 1] { 24 } else { 96 }
    }

    /// The pixels and channels of one task. Threads share out the tiles, unless the weights are larger.
    fn block_size(&self, cpu: &CpuContext, weights: &Weights, height: usize, width: usize) -> [usize; 2] {
        let ([inputs, outputs], panel) = (weights.packing.size(), weights.packing.panel_width());
        let (lines, per_line) = (height.div_ceil(SIDE), width.div_ceil(SIDE));
        let per_tile = self.blocks[0] * self.blocks[1] * POINTS * inputs * outputs;
        let (tasks, runs) =
            (cpu.tasks_for((lines * per_line).saturating_mul(per_tile)), lines * per_line / self.min_run());
        let (down, across) = match tasks.min(cpu.threads()) {
            least if runs < least && outputs >= 2 * panel => (1, least),
            least => (tasks.min(runs - runs % least).max(least), 1),
        };
        [lines.div_ceil(down) * SIDE * width, outputs.div_ceil(panel).div_ceil(across) * panel]
    }

    fn band(&self, cpu: &CpuContext, band: &Band, tail: &EpilogueArgs, mut out: MatrixMut) -> Result<()> {
        let ([pixels, outputs], inputs, per_line) =
            (out.size(), band.image.channels, band.width.div_ceil(SIDE));
        let (skipped, count) =
            (band.first_line / SIDE * per_line, (pixels / band.width).div_ceil(SIDE) * per_line);
        let ([points_len, sums_len], blocks) =
            ([inputs, outputs].map(|channels| POINTS * channels + SKEW), self.blocks[0] * self.blocks[1]);
        let tile_len = points_len + blocks.min(2) * sums_len;
        let run_len = count.div_ceil(count.div_ceil((RUN / tile_len).max(self.min_run())));
        cpu.with_scratch(run_len * tile_len, |scratch| {
            for first in (0..count).step_by(run_len) {
                let (run, all) = (first..count.min(first + run_len), 0..run_len.min(count - first));
                let (points, sums) = scratch[..all.end * tile_len].split_at_mut(all.end * points_len);
                // Each block adds to the sums of the one before, so two buffers take turns.
                let (mut sums, mut earlier) = sums.split_at_mut(all.end * sums_len);
                let tiles = Tiles { per_line, run: skipped + run.start..skipped + run.end };
                for block in 0..blocks {
                    if block > 0 {
                        std::mem::swap(&mut sums, &mut earlier);
                    }
                    let corner = [block / self.blocks[1], block % self.blocks[1]];
                    let padding = [0, 1].map(|axis| band.padding[axis] - 3 * corner[axis] as isize);
                    let mut target = MatrixMut::new(points, points_len);
                    transform_image(
                        cpu.isa(),
                        band.image,
                        padding,
                        &tiles,
                        target.block(all.clone(), 0..POINTS * inputs),
                    );
                    for point in 0..POINTS {
                        let rows = Matrix::new(points, points_len)
                            .block(all.clone(), point * inputs..(point + 1) * inputs);
                        let weights =
                            band.weights.packed(block * POINTS + point)?.columns(band.channels.clone());
                        let own = point * outputs..(point + 1) * outputs;
                        let residual = (block > 0)
                            .then(|| Matrix::new(earlier, sums_len).block(all.clone(), own.clone()));
                        let tail = EpilogueArgs { residual, ..EpilogueArgs::default() };
                        ukernel::gemm(
                            rows.into(),
                            weights,
                            &tail,
                            MatrixMut::new(sums, sums_len).block(all.clone(), own),
                        );
                    }
                }
                let sums = Matrix::new(sums, sums_len).block(all, 0..POINTS * outputs);
                transform_sums(
                    cpu.isa(),
                    sums,
                    &Tiles { per_line, run },
                    band.width,
                    tail,
                    out.block(0..pixels, 0..outputs),
                );
            }
            Ok(())
        })
    }
}
