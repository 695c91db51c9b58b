//! Transposed convolution as a dense one.
//!
//! With stride `s`, the result is a grid of cells of `s x s` pixels. The grid is an ordinary convolution of the
//! input, with one set of output channels for each pixel of a cell. A few rows of cells are computed at a time,
//! and their pixels are then copied to their places in the result.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, MatrixMut, Packing};

use super::division::pieces;
use super::epilogue::{PreparedEpilogue, apply_in_place, with_repeated_bias};
use super::geometry::Geometry;
use super::int16::Int16;
use super::packed::{PackedProduct, constant_weights};
use super::rows::{RowKernel, RowLaunch, RowRequest};
use super::strip::Windows;
use super::weights::Weights;
use super::{F32, dims4};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Conv2dTranspose, WindowAxis};
use crate::{DType, DenseTensor, Layout, Precision, Result};

register!(TransposedConv, "gemm", F32, layout(Layout::Nhwc), rank(1));
register!(
    Int16<TransposedConv>,
    "gemm_int16",
    F32,
    layout(Layout::Nhwc),
    precision(Precision::Fast),
    rank(2)
);

/// The elements of the cells that are computed together: few enough to stay in the cache until they are copied.
const BAND_LEN: usize = 32 << 10;
/// With this many channels a pixel fills a product's tiles by itself, so that joining a cell's pixels gains little.
const WIDE_RESULT: usize = 32;

pub(super) struct TransposedConv {
    op: Conv2dTranspose,
    /// The dense filter, as [`dense_filter`] lays it out.
    weights: Weights,
    epilogue: PreparedEpilogue,
}

impl Prepare for TransposedConv {
    type Op = Conv2dTranspose;

    fn supports(op: &Conv2dTranspose, context: &PrepareContext) -> Result<(), Decline> {
        let [_, outputs, height, width] = dims4(constant_weights(context)?.dims());
        require(op.groups == 1 && op.window.dilation == [1, 1], "it is grouped or dilated")?;
        let [stride_y, stride_x] = op.window.stride.map(|stride| stride as usize);
        let covers_all_pixels = (1..=height).contains(&stride_y) && (1..=width).contains(&stride_x);
        require(covers_all_pixels, "the stride skips pixels")?;
        let fills_its_cells = height.is_multiple_of(stride_y) && width.is_multiple_of(stride_x);
        require(fills_its_cells || outputs < WIDE_RESULT, "the dense filter would be padded with zeros")?;
        PreparedEpilogue::supports(op.epilogue)
    }

    fn prepare(op: &Conv2dTranspose, context: &PrepareContext) -> Result<Self, Decline> {
        Self::in_floats(op, context)
    }
}

impl PackedProduct for TransposedConv {
    fn packing(op: &Conv2dTranspose, context: &PrepareContext) -> Result<Packing, Decline> {
        let [inputs, outputs, height, width] = dims4(constant_weights(context)?.dims());
        let [stride_y, stride_x] = op.window.stride.map(|stride| stride as usize);
        let taps = height.div_ceil(stride_y) * width.div_ceil(stride_x);
        Ok(Packing::for_gemm(context.device.cpu().isa(), taps * inputs, stride_y * stride_x * outputs))
    }

    fn new(
        cpu: &CpuContext,
        op: &Conv2dTranspose,
        filter: &DenseTensor,
        packing: Packing,
    ) -> Result<Self, Decline> {
        let dense = dense_filter(op, filter)?;
        let weights = Weights::pack(cpu, packing, dense.data()?, [dense.dims()[1], 1])?;
        Ok(Self { op: op.clone(), weights, epilogue: PreparedEpilogue::new(op.epilogue)? })
    }
}

/// Builds the filter of the convolution that gives the cells, as a matrix.
///
/// Its rows are ordered by tap and then by input channel. Its columns are ordered by pixel of a cell and then by
/// output channel.
fn dense_filter(op: &Conv2dTranspose, filter: &DenseTensor) -> Result<DenseTensor> {
    let [inputs, outputs, height, width] = dims4(filter.dims());
    let [stride_y, stride_x] = op.window.stride.map(|stride| stride as usize);
    let taps_y = height.div_ceil(stride_y);
    let taps_x = width.div_ceil(stride_x);
    let columns = stride_y * stride_x * outputs;

    let mut dense = DenseTensor::zeros(DType::F32, &[taps_y * taps_x * inputs, columns])?;
    let matrix = dense.data_mut::<f32>()?;
    for (channel_pair, weights) in filter.data::<f32>()?.chunks_exact(height * width).enumerate() {
        let input = channel_pair / outputs;
        let output = channel_pair % outputs;
        for (index, &weight) in weights.iter().enumerate() {
            let y = index / width;
            let x = index % width;
            // The weight carries an input pixel `y / stride_y` cells down. Seen from the cell that pixel lies
            // above, so the taps are mirrored. The remainder picks the pixel within the cell.
            let tap = (taps_y - 1 - y / stride_y) * taps_x + (taps_x - 1 - x / stride_x);
            let cell_pixel = y % stride_y * stride_x + x % stride_x;
            matrix[(tap * inputs + input) * columns + cell_pixel * outputs + output] = weight;
        }
    }
    Ok(dense)
}

/// The window of the dense filter along one axis. It is padded so that it gives every cell that a pixel reaches.
fn dense_axis(transposed: WindowAxis) -> WindowAxis {
    let taps = transposed.taps.div_ceil(transposed.stride);
    WindowAxis { input: transposed.input, taps, stride: 1, dilation: 1, before: taps - 1, after: taps - 1 }
}

impl Kernel for TransposedConv {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let geometry = Geometry::of_transposed(&self.op, context.inputs)?;
        let depth = self.weights.packing.depth();
        Ok(Arc::new(RowLaunch::new(self, context, geometry, depth)))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

impl RowKernel for TransposedConv {
    fn epilogue(&self) -> &PreparedEpilogue {
        &self.epilogue
    }

    fn compute_rows(&self, cpu: &CpuContext, request: RowRequest, out: &mut [f32]) -> Result<()> {
        let RowRequest { source, geometry, rows, epilogue } = request;
        let grid = CellGrid::new(geometry);
        let windows = Windows {
            image: source.image,
            channels: 0..source.image.channels,
            down: source.adapt(dense_axis(geometry.down)),
            across: dense_axis(geometry.across),
            per_row: grid.cells_per_row,
        };
        let weights = self.weights.packed(0)?;
        let band_rows = (BAND_LEN / grid.row_len()).max(1) * geometry.down.stride;
        let bands = pieces(rows.clone(), band_rows).zip(out.chunks_mut(band_rows * geometry.row_len()));

        with_repeated_bias(cpu, epilogue.bias, grid.cell_len, |bias| {
            let bias_only = EpilogueArgs { bias, ..EpilogueArgs::default() };
            for (band, out) in bands {
                let cell_rows = grid.rows_that_hold(&band);
                cpu.with_scratch(cell_rows.len() * grid.row_len(), |cells| {
                    windows.multiply(
                        cpu,
                        cell_rows,
                        weights,
                        &bias_only,
                        MatrixMut::new(cells, grid.cell_len),
                    )?;
                    grid.copy_pixels(cells, band.start, out);
                    Ok(())
                })?;
                let first_pixel = (band.start - rows.start) * geometry.width;
                let pixels = first_pixel..first_pixel + band.len() * geometry.width;
                // The steps after the bias wait until the pixels are in their places.
                let after_bias = EpilogueArgs { bias: None, ..epilogue.block(pixels, 0..geometry.channels) };
                apply_in_place(cpu.isa(), &after_bias, out);
            }
            Ok(())
        })
    }
}

/// The grid of cells. The result is what remains of it once the padding is cropped off.
struct CellGrid<'a> {
    geometry: &'a Geometry,
    cells_per_row: usize,
    /// The elements in a cell.
    cell_len: usize,
}

impl<'a> CellGrid<'a> {
    fn new(geometry: &'a Geometry) -> Self {
        let Geometry { down, across, width, channels, .. } = *geometry;
        let cells_per_row = (across.before + width).div_ceil(across.stride);
        Self { geometry, cells_per_row, cell_len: down.stride * across.stride * channels }
    }

    /// The elements in a row of cells.
    fn row_len(&self) -> usize {
        self.cells_per_row * self.cell_len
    }

    /// The rows of cells that hold these image rows of the result.
    fn rows_that_hold(&self, rows: &Range<usize>) -> Range<usize> {
        let WindowAxis { before, stride, .. } = self.geometry.down;
        (rows.start + before) / stride..(rows.end + before).div_ceil(stride)
    }

    /// Fills `out`, the image rows from `first_row` on, from the rows of cells that hold them.
    fn copy_pixels(&self, cells: &[f32], first_row: usize, out: &mut [f32]) {
        let Geometry { down, across, channels, .. } = *self.geometry;
        // An image row takes one run of elements from each cell that it crosses.
        let run_len = across.stride * channels;
        // The left padding crops off some whole cells, and the start of the next one's run.
        let cropped_cells = across.before / across.stride;
        let cropped_len = across.before % across.stride * channels;
        // `y` counts image rows from the top of the first row of cells.
        let first_y = (first_row + down.before) % down.stride;

        for (y, row) in (first_y..).zip(out.chunks_exact_mut(self.geometry.row_len())) {
            let first_cell = y / down.stride * self.cells_per_row + cropped_cells;
            let runs = &cells[first_cell * self.cell_len + y % down.stride * run_len..];
            let (first_run, other_runs) = row.split_at_mut(row.len().min(run_len - cropped_len));
            first_run.copy_from_slice(&runs[cropped_len..][..first_run.len()]);
            let later_runs = runs.get(self.cell_len..).unwrap_or_default();
            // For a constant length the copy is a move, where a call to `memcpy` would cost more than the run does.
            match run_len {
                1 => copy_runs(later_runs, self.cell_len, 1, other_runs),
                2 => copy_runs(later_runs, self.cell_len, 2, other_runs),
                _ => copy_runs(later_runs, self.cell_len, run_len, other_runs),
            }
        }
    }
}

/// Fills `out` with runs of `run_len` elements that start `stride` apart in `source`. The last may be cut short.
#[inline(always)]
fn copy_runs(source: &[f32], stride: usize, run_len: usize, out: &mut [f32]) {
    let mut start = 0;
    let mut runs = out.chunks_exact_mut(run_len);
    for run in &mut runs {
        run.copy_from_slice(&source[start..start + run_len]);
        start += stride;
    }
    let rest = runs.into_remainder();
    if !rest.is_empty() {
        rest.copy_from_slice(&source[start..start + rest.len()]);
    }
}
