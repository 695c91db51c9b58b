//! Dense 3x3 convolution with a quarter of the multiplications. [`ukernel::winograd`] has the method.

use ukernel::winograd::{FILTER_TRANSFORM, POINTS, SIDE, Tiles, transform_image, transform_sums};
use ukernel::{Image, Matrix, MatrixMut, Packing, Tail};

use super::dims4;
use super::product::Finish;
use super::strip::images;
use super::weights::{Weights, order_by_tap};
use crate::cpu::{CpuContext, Isa, with_scratch};
use crate::ops::Conv2d;
use crate::registry::{Decline, Kernel, Prepare, Site, require};
use crate::{DenseTensor, DeviceContext, Layout, Result};

register!(Winograd, "winograd", layout(Layout::Nhwc), rank(1));

/// With fewer channels on either side, the transforms cost more than they save.
const MIN_CHANNELS: usize = 16;
/// The weights grow fourfold. Layers with more pairs of channels have small images, and wait for memory.
const MAX_PAIRS: usize = 256 * 256;
/// The elements of points and sums in a run of tiles: a part of the second-level cache.
const RUN: usize = 72 << 10;
/// Each run reads all the weights, so it should not have few tiles.
const MIN_RUN_TILES: usize = 24;
/// Keeps the rows of a product out of each other's cache sets.
const SKEW: usize = 16;

struct Winograd {
    op: Conv2d,
    /// A matrix for each point.
    weights: Weights,
    finish: Finish,
}

impl Prepare for Winograd {
    type Op = Conv2d;

    fn prepare(op: &Conv2d, site: &Site) -> Result<Self, Decline> {
        let filter = site.constant(1).ok_or("the filter is computed at run time")?;
        let [outputs, inputs, height, width] = dims4(filter.dims());
        let is_plain = op.groups == 1 && op.window.stride == [1, 1] && op.window.dilation == [1, 1];
        require(is_plain && [height, width] == [3, 3], "it is not a dense 3x3 with stride 1")?;
        require(
            inputs.min(outputs) >= MIN_CHANNELS && inputs * outputs <= MAX_PAIRS,
            "it would not be faster",
        )?;

        let weights = transform_filters(site.context.cpu().isa(), filter.data()?, inputs, outputs)?;
        Ok(Self { op: op.clone(), weights, finish: Finish::new(op.epilogue)? })
    }
}

/// A matrix for each point. A panel's filters are blended down and then across, in the layout of a panel.
fn transform_filters(isa: Isa, filters: &[f32], inputs: usize, outputs: usize) -> Result<Weights> {
    fn blend(thirds: &[f32], [a, b, c]: [f32; 3], out: &mut [f32]) {
        let thirds = thirds.iter().zip(&thirds[out.len()..]).zip(&thirds[2 * out.len()..]);
        out.iter_mut().zip(thirds).for_each(|(out, ((x, y), z))| *out = a * x + b * y + c * z);
    }
    let (mut by_input, mut taps, mut row) = (Vec::new(), Vec::new(), Vec::new());
    Weights::from_panels(Packing::for_gemm(isa, inputs, outputs), POINTS, |point, first, panel, out| {
        if point == 0 {
            by_input.resize(9 * out.len(), 0.0);
            panel.with_depth(9 * inputs).pack(&filters[first * 9 * inputs..], [1, 9 * inputs], &mut by_input);
            taps.resize(by_input.len(), 0.0);
            order_by_tap(&by_input, 9, out.len() / inputs, &mut taps);
            row.resize(3 * out.len(), 0.0);
        }
        let [down, across] = [point / FILTER_TRANSFORM.len(), point % FILTER_TRANSFORM.len()];
        if across == 0 {
            blend(&taps, FILTER_TRANSFORM[down], &mut row);
        }
        blend(&row, FILTER_TRANSFORM[across], out);
    })
}

impl Kernel for Winograd {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (cpu, image) = (context.cpu(), images(inputs[0].data()?, inputs[0].dims()));
        let (sweeps, dims @ [batch, height, width, channels]) = self.op.geometry(inputs)?;
        let (padding, block) = (sweeps.map(|sweep| sweep.before), self.block_size(cpu, height, width));
        self.finish.around(inputs, &dims, &mut outputs[0], |tail, out| {
            let mut out = MatrixMut::new(out, channels);
            (0..batch).try_for_each(|index| {
                let own = index * height * width..(index + 1) * height * width;
                let tail = tail.block(own.clone(), 0..channels);
                cpu.split_matrix(out.block(own, 0..channels), block, |rows, columns, out| {
                    let band = Band { image: image(index), padding, first_line: rows.start / width, width };
                    self.band(cpu, &band, columns.clone(), &tail.block(rows, columns), out)
                })
            })
        })
    }

    fn absorbs(&self, operand: usize) -> bool {
        operand == 1
    }
}

/// Some lines of one result, from a multiple of [`SIDE`] on.
struct Band<'a> {
    image: Image<'a>,
    padding: [usize; 2],
    first_line: usize,
    width: usize,
}

impl Winograd {
    /// The pixels and channels of one task. Threads share out the tiles, unless the weights are larger.
    fn block_size(&self, cpu: &CpuContext, height: usize, width: usize) -> [usize; 2] {
        let ([inputs, outputs], panel) = (self.weights.packing.size(), self.weights.packing.panel_width());
        let (lines, per_line) = (height.div_ceil(SIDE), width.div_ceil(SIDE));
        let tasks = cpu.tasks_for((lines * per_line).saturating_mul(POINTS * inputs * outputs));
        let runs = lines * per_line / MIN_RUN_TILES;
        let (down, across) = match tasks.min(cpu.threads()) {
            least if runs < least && outputs >= 2 * panel => (1, least),
            least => (tasks.min(runs - runs % least).max(least), 1),
        };
        [lines.div_ceil(down) * SIDE * width, outputs.div_ceil(panel).div_ceil(across) * panel]
    }

    fn band(
        &self,
        cpu: &CpuContext,
        band: &Band,
        channels: std::ops::Range<usize>,
        tail: &Tail,
        mut out: MatrixMut,
    ) -> Result<()> {
        let ([pixels, outputs], inputs, per_line) =
            (out.size(), band.image.channels, band.width.div_ceil(SIDE));
        let (skipped, count) =
            (band.first_line / SIDE * per_line, (pixels / band.width).div_ceil(SIDE) * per_line);
        let [points_len, sums_len] = [inputs, outputs].map(|channels| POINTS * channels + SKEW);
        let run_len = count.div_ceil(count.div_ceil((RUN / (points_len + sums_len)).max(MIN_RUN_TILES)));
        with_scratch(run_len * (points_len + sums_len), |scratch| {
            for first in (0..count).step_by(run_len) {
                let (run, all) = (first..count.min(first + run_len), 0..run_len.min(count - first));
                let (points, sums) =
                    scratch[..all.end * (points_len + sums_len)].split_at_mut(all.end * points_len);
                let tiles = Tiles { per_line, run: skipped + run.start..skipped + run.end };
                let mut target = MatrixMut::new(points, points_len);
                transform_image(
                    cpu.isa(),
                    band.image,
                    band.padding,
                    &tiles,
                    target.block(all.clone(), 0..POINTS * inputs),
                );
                for point in 0..POINTS {
                    let rows = Matrix::new(points, points_len)
                        .block(all.clone(), point * inputs..(point + 1) * inputs);
                    let (weights, mut sums) = (
                        self.weights.packed(point)?.columns(channels.clone()),
                        MatrixMut::new(sums, sums_len),
                    );
                    ukernel::gemm(
                        rows.into(),
                        weights,
                        &Tail::default(),
                        sums.block(all.clone(), point * outputs..(point + 1) * outputs),
                    );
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
