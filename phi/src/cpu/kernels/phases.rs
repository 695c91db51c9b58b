//! Any transposed convolution, as a few ordinary ones: grouped, depthwise, dilated, or with a stride that skips pixels.
//!
//! With stride `s`, the result is a grid of cells of `s x s` pixels. A *phase* is the pixels at one place in every
//! cell. Each tap of the filter feeds just one phase, which is therefore a convolution with a stride of 1.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Matrix, MatrixMut, Packing};

use super::division::pieces;
use super::epilogue::{PreparedEpilogue, apply_in_place};
use super::geometry::Geometry;
use super::packed::constant_weights;
use super::rows::{Band, RowKernel, RowLaunch, RowRequest};
use super::strip::Windows;
use super::weights::Weights;
use super::{F32, dims4, units};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Conv2dTranspose, WindowAxis};
use crate::{Layout, Result};

register!(Phases, "phases", F32, layout(Layout::Nhwc));

/// The elements of a phase that are computed together: few enough to stay in the cache until they are copied.
const BAND_LEN: usize = 16 << 10;
/// Each band of a product reads all the weights, so it should have at least this many cells.
const MIN_BAND_CELLS: usize = 256;
/// The most phases. Each has its own weights, whose bookkeeping the memory limit does not see.
const MAX_PHASES: usize = 1 << 12;

struct Phases {
    op: Conv2dTranspose,
    is_depthwise: bool,
    /// The phases that some tap feeds. The others are zero.
    phases: Vec<Phase>,
    /// The multiply-adds for an element of the result, on average.
    depth: usize,
    epilogue: PreparedEpilogue,
}

struct Phase {
    down: PhaseAxis,
    across: PhaseAxis,
    /// A matrix for each group, with its rows ordered by tap and then by input. A depthwise filter is one matrix.
    weights: Weights,
}

/// The taps that feed one phase, along one axis.
#[derive(Clone, Copy)]
struct PhaseAxis {
    /// The phase's place in a cell.
    place: usize,
    /// The last of the filter's taps that feed it, which is the first of its own window.
    last_tap: usize,
    /// The distance in the filter between those taps.
    tap_step: usize,
    /// Its window over the input, whose positions are the cells.
    window: WindowAxis,
}

impl PhaseAxis {
    /// The phases that a filter of this extent feeds, along the vertical axis, which is 0, or the horizontal one.
    fn all(op: &Conv2dTranspose, axis: usize, taps: usize) -> impl Iterator<Item = Self> + Clone + use<> {
        let stride = op.window.stride[axis] as usize;
        let dilation = op.window.dilation[axis] as usize;
        let tap_step = (1..taps).find(|step| (step * dilation).is_multiple_of(stride)).unwrap_or(taps);
        (0..tap_step).map(move |first_tap| {
            let own_taps = (taps - first_tap).div_ceil(tap_step);
            let last_tap = first_tap + (own_taps - 1) * tap_step;
            // A tap carries an input pixel `tap * dilation / stride` cells on. Seen from a cell, the taps are mirrored.
            let window = WindowAxis {
                input: 0,
                taps: own_taps,
                stride: 1,
                dilation: (tap_step * dilation / stride).max(1),
                before: last_tap * dilation / stride,
                after: 0,
            };
            Self { place: first_tap * dilation % stride, last_tap, tap_step, window }
        })
    }

    /// The filter's tap for one of the window's.
    fn filter_tap(&self, own_tap: usize) -> usize {
        self.last_tap - own_tap * self.tap_step
    }

    /// The cells in which this phase has one of these pixels of the result. `whole` is the filter's own axis.
    fn cells(&self, whole: WindowAxis, pixels: &Range<usize>) -> Range<usize> {
        let first_from =
            |pixel: usize| (pixel + whole.before).saturating_sub(self.place).div_ceil(whole.stride);
        first_from(pixels.start)..first_from(pixels.end)
    }

    /// The pixel of the result that this phase has in a cell.
    fn pixel(&self, whole: WindowAxis, cell: usize) -> usize {
        cell * whole.stride + self.place - whole.before
    }
}

impl Prepare for Phases {
    type Op = Conv2dTranspose;

    fn supports(op: &Conv2dTranspose, context: &PrepareContext) -> Result<(), Decline> {
        let [_, _, height, width] = dims4(constant_weights(context)?.dims());
        let [stride_y, stride_x] = op.window.stride.map(|stride| stride as usize);
        let phases = height.min(stride_y) * width.min(stride_x);
        require((1..=MAX_PHASES).contains(&phases), "the stride is extreme")?;
        PreparedEpilogue::supports(op.epilogue)
    }

    fn prepare(op: &Conv2dTranspose, context: &PrepareContext) -> Result<Self, Decline> {
        let filter = constant_weights(context)?;
        let [inputs, group_outputs, height, width] = dims4(filter.dims());
        let is_depthwise = inputs == op.groups && group_outputs == 1;
        let cpu = context.device.cpu();
        let mut phases = Vec::new();
        cpu.with_scratch(filter.numel(), |by_tap| {
            // The taps of a phase are spread over the whole filter, which would otherwise be read once for each.
            separate_taps(cpu, filter.data()?, height * width, by_tap)?;
            let filter =
                FilterByTap { weights: by_tap, dims: dims4(filter.dims()), groups: op.groups, is_depthwise };
            for down in PhaseAxis::all(op, 0, height) {
                for across in PhaseAxis::all(op, 1, width) {
                    phases.push(Phase { down, across, weights: filter.pack(cpu, down, across)? });
                }
            }
            Ok(())
        })?;
        let depth = inputs / op.groups * height * width / phases.len();
        Ok(Self {
            op: op.clone(),
            is_depthwise,
            phases,
            depth,
            epilogue: PreparedEpilogue::new(op.epilogue)?,
        })
    }
}

/// Reorders a filter from `[pairs of channels, taps]` to `[taps, pairs of channels]`.
fn separate_taps(cpu: &CpuContext, filter: &[f32], taps: usize, out: &mut [f32]) -> Result<()> {
    let pairs = filter.len() / taps;
    let block = [taps, BAND_LEN.div_ceil(taps)];
    cpu.for_packing(filter.len()).split_matrix(MatrixMut::new(out, pairs), block, |_, pairs, out| {
        ukernel::transpose(cpu.isa(), Matrix::new(units(filter, pairs, taps), taps), out);
        Ok(())
    })
}

/// A filter whose weights are ordered as `[height, width, inputs, outputs of a group]`.
struct FilterByTap<'a> {
    weights: &'a [f32],
    /// The extents in the operator's own order.
    dims: [usize; 4],
    groups: usize,
    is_depthwise: bool,
}

impl FilterByTap<'_> {
    /// Packs the taps of one phase.
    fn pack(&self, cpu: &CpuContext, down: PhaseAxis, across: PhaseAxis) -> Result<Weights> {
        let [inputs, group_outputs, _, width] = self.dims;
        let group_inputs = inputs / self.groups;
        let taps = down.window.taps * across.window.taps;
        let matrices = if self.is_depthwise { 1 } else { self.groups };
        let packing = if self.is_depthwise {
            Packing::for_depthwise(cpu.isa(), taps, self.groups)
        } else {
            Packing::for_gemm(cpu.isa(), taps * group_inputs, group_outputs)
        };
        let [_, columns] = packing.size();
        Weights::from_panels(cpu, packing, matrices, |panel, out| {
            let start = panel.matrix * group_inputs * columns + panel.first_column;
            let tap_packing = panel.packing.with_depth(group_inputs);
            for (tap, out) in out.chunks_exact_mut(tap_packing.storage_len()).enumerate() {
                let y = down.filter_tap(tap / across.window.taps);
                let x = across.filter_tap(tap % across.window.taps);
                tap_packing.pack(
                    &self.weights[(y * width + x) * inputs * group_outputs + start..],
                    [columns, 1],
                    out,
                );
            }
        })
    }
}

impl Kernel for Phases {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let geometry = Geometry::of_transposed(&self.op, context.inputs)?;
        let depth = self.depth;
        Ok(Arc::new(RowLaunch::new(self, context, geometry, depth)))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl RowKernel for Phases {
    fn epilogue(&self) -> &PreparedEpilogue {
        &self.epilogue
    }

    fn compute_rows(&self, cpu: &CpuContext, request: RowRequest, out: &mut [f32]) -> Result<()> {
        let RowRequest { source, geometry, rows, epilogue } = request;
        let Geometry { down, across, width, channels, .. } = *geometry;
        let min_cells = if self.is_depthwise { 1 } else { MIN_BAND_CELLS };
        let band_cells = (BAND_LEN / channels).max(min_cells);
        let band_rows = (band_cells.div_ceil(width.div_ceil(across.stride)) * down.stride).min(rows.len());
        for (band, out) in pieces(rows.clone(), band_rows).zip(out.chunks_mut(band_rows * geometry.row_len()))
        {
            if self.phases.len() < down.stride * across.stride {
                out.fill(0.0);
            }
            for phase in &self.phases {
                self.fill_phase(cpu, phase, source, geometry, &band, out)?;
            }
            let first_pixel = (band.start - rows.start) * width;
            apply_in_place(
                cpu.isa(),
                &epilogue.block(first_pixel..first_pixel + band.len() * width, 0..channels),
                out,
            );
        }
        Ok(())
    }
}

impl Phases {
    /// Computes one phase's pixels in `out`, which holds these image rows of the result.
    fn fill_phase(
        &self,
        cpu: &CpuContext,
        phase: &Phase,
        source: Band,
        geometry: &Geometry,
        rows: &Range<usize>,
        out: &mut [f32],
    ) -> Result<()> {
        let Geometry { down, across, width, channels, .. } = *geometry;
        let cell_rows = phase.down.cells(down, rows);
        let cell_columns = phase.across.cells(across, &(0..width));
        if cell_rows.is_empty() || cell_columns.is_empty() {
            return Ok(());
        }
        // A row of cells starts with those that the padding crops off.
        let cell_row_len = cell_columns.end * channels;
        cpu.with_scratch(cell_rows.len().saturating_mul(cell_row_len), |cells| {
            self.convolve(cpu, phase, source, cell_rows.clone(), channels, cells)?;
            let first_column = phase.across.pixel(across, cell_columns.start);
            for (cell_row, cells) in cell_rows.zip(cells.chunks_exact(cell_row_len)) {
                let row = phase.down.pixel(down, cell_row) - rows.start;
                let targets =
                    out[(row * width + first_column) * channels..].chunks_mut(across.stride * channels);
                for (target, pixel) in targets.zip(cells.chunks_exact(channels).skip(cell_columns.start)) {
                    target[..channels].copy_from_slice(pixel);
                }
            }
            Ok(())
        })
    }

    /// Computes one phase for some rows of cells, as an image of its own.
    fn convolve(
        &self,
        cpu: &CpuContext,
        phase: &Phase,
        source: Band,
        rows: Range<usize>,
        channels: usize,
        out: &mut [f32],
    ) -> Result<()> {
        let image = source.image;
        let down = source.adapt(phase.down.window);
        let across = phase.across.window;
        let no_epilogue = EpilogueArgs::default();
        if self.is_depthwise {
            let window = ukernel::Window {
                size: [down.taps, across.taps],
                stride: [1; 2],
                dilation: [down.dilation, across.dilation],
                padding: [down.before, across.before],
            };
            ukernel::depthwise(image, &window, phase.weights.packed(0)?, &no_epilogue, rows, out);
            return Ok(());
        }
        let mut out = MatrixMut::new(out, channels);
        let cells = out.rows();
        let groups = pieces(0..image.channels, image.channels / self.op.groups)
            .zip(pieces(0..channels, channels / self.op.groups));
        for (group, (inputs, outputs)) in groups.enumerate() {
            let windows = Windows { image, channels: inputs, down, across, per_row: cells / rows.len() };
            windows.multiply(
                cpu,
                rows.clone(),
                phase.weights.packed(group)?,
                &no_epilogue,
                out.block(0..cells, outputs),
            )?;
        }
        Ok(())
    }
}
