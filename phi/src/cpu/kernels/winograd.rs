//! Dense convolution with a quarter of the multiplications, by Winograd's method.
//!
//! The result is cut into tiles of 4x4 pixels. For a run of tiles, the input is transformed to values at 36 points,
//! each point is multiplied by its own matrix of weights, and the sums are transformed back to pixels.
//! [`ukernel::winograd`] has the transforms, which are for a 3x3 filter. A larger filter is cut into 3x3 sub-filters,
//! whose sums are added up before they are transformed back.

use std::ops::Range;
use std::sync::Arc;

use ukernel::winograd::{FILTER_TRANSFORM, POINTS, Padding, SIDE, Tiles, transform_image, transform_sums};
use ukernel::{EpilogueArgs, Image, Matrix, MatrixMut, Packing};

use super::conv::DenseConv;
use super::division::{Axis, Division, Parts, pieces};
use super::epilogue::PreparedEpilogue;
use super::geometry::Geometry;
use super::int16::{self, HasInt16, Int16};
use super::packed::constant_weights;
use super::strip::images;
use super::weights::Weights;
use super::{F32, dims4, product};
use crate::cpu::CpuContext;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::Conv2d;
use crate::sync::OnceBox;
use crate::{DenseTensor, DeviceContext, Layout, Precision, Result};

register!(Winograd, "winograd", F32, layout(Layout::Nhwc), rank(2));
register!(Int16<Winograd>, "winograd_int16", F32, layout(Layout::Nhwc), precision(Precision::Fast), rank(3));

/// With fewer channels on either side, the transforms cost more than they save.
const MIN_CHANNELS: usize = 16;
/// The transform makes weights four times as many, so a filter with more than this is left alone.
const MAX_WEIGHTS: usize = 3 << 19;
/// From this many weights on, the products wait for memory unless an image has at least [`MIN_TILES`] tiles.
const LARGE_WEIGHTS: usize = 160 << 10;
const MIN_TILES: usize = 16;
/// With fewer pixels, a call saves less than it would spend on transforming a filter that it has computed.
const MIN_PIXELS_FOR_ONE_CALL: usize = 512;
/// The elements of points and sums in a run of tiles: a part of the second-level cache.
const RUN_LEN: usize = 72 << 10;
/// Unused elements after each tile's points or sums, which keep the tiles out of each other's cache sets.
const SKEW: usize = 16;

pub(super) struct Winograd {
    op: Conv2d,
    sub_filters: SubFilters,
    filter: Filter,
    epilogue: PreparedEpilogue,
}

/// The forms in which the filter is kept. The transformed one has a matrix for each point of each sub-filter.
enum Filter {
    /// A small filter is always used transformed.
    Small(Arc<Weights>),
    /// A large one serves small images directly, and is transformed when a large image first needs it.
    Large { direct: Arc<DenseConv>, transformed: OnceBox<Arc<Weights>> },
}

/// How many 3x3 sub-filters a filter is cut into. They are numbered row by row.
#[derive(Clone, Copy)]
struct SubFilters {
    down: usize,
    across: usize,
}

impl SubFilters {
    fn of(filter: &DenseTensor) -> Self {
        let [_, _, height, width] = dims4(filter.dims());
        Self { down: height / 3, across: width / 3 }
    }

    fn count(self) -> usize {
        self.down * self.across
    }

    /// The filter row of a sub-filter's first tap.
    fn top(self, index: usize) -> usize {
        3 * (index / self.across)
    }

    /// The filter column of a sub-filter's first tap.
    fn left(self, index: usize) -> usize {
        3 * (index % self.across)
    }

    /// Each run of tiles reads all the weights, so it should have at least this many tiles.
    fn min_run_tiles(self) -> usize {
        if self.count() == 1 { 24 } else { 96 }
    }
}

impl Prepare for Winograd {
    type Op = Conv2d;

    fn supports(op: &Conv2d, context: &PrepareContext) -> Result<(), Decline> {
        let filter = constant_weights(context)?;
        let [outputs, inputs, height, width] = dims4(filter.dims());
        let is_plain = op.groups == 1 && op.window.stride == [1, 1] && op.window.dilation == [1, 1];
        let has_whole_sub_filters = height.is_multiple_of(3) && width.is_multiple_of(3);
        require(is_plain && has_whole_sub_filters, "it is not made of dense 3x3 blocks with stride 1")?;
        let is_faster = inputs.min(outputs) >= MIN_CHANNELS && filter.numel() <= MAX_WEIGHTS;
        require(is_faster, "it would not be faster")?;
        if context.device.cpu().is_for_one_call() {
            let pixels = context.inputs[0].dims().map_or(0, |image| image[0] * image[1] * image[2]);
            require(pixels >= MIN_PIXELS_FOR_ONE_CALL, "one call would not repay the filter's transform")?;
        }
        DenseConv::supports(op, context)
    }

    fn prepare(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let constant = constant_weights(context)?;
        let sub_filters = SubFilters::of(constant);
        let direct = DenseConv::prepare(op, context)?;
        let filter = if constant.numel() < LARGE_WEIGHTS {
            let packing = point_packing(&direct.weights, sub_filters);
            Filter::Small(transform_filter(context.device.cpu(), &direct.weights, sub_filters, packing)?)
        } else {
            Filter::Large { direct: Arc::new(direct), transformed: OnceBox::new() }
        };
        Ok(Self { op: op.clone(), sub_filters, filter, epilogue: PreparedEpilogue::new(op.epilogue)? })
    }
}

/// Each point's values are scaled on their own, so the transforms only about double the error of direct integers.
impl HasInt16 for Winograd {
    fn gains_by_int16(_: &Conv2d, context: &PrepareContext) -> Result<(), Decline> {
        let [outputs, inputs, _, _] = dims4(constant_weights(context)?.dims());
        int16::require_gain(Packing::for_gemm(context.device.cpu().isa(), inputs, outputs), false)
    }

    fn prepare_int16(op: &Conv2d, context: &PrepareContext) -> Result<Self, Decline> {
        let constant = constant_weights(context)?;
        int16::require_ordinary(constant.data()?)?;
        let sub_filters = SubFilters::of(constant);
        // Only floats are exact enough to be transformed, and those are not kept, so the transform cannot wait.
        let floats = DenseConv::prepare(op, context)?;
        let packing = int16::narrowed(point_packing(&floats.weights, sub_filters))?;
        let weights = transform_filter(context.device.cpu(), &floats.weights, sub_filters, packing)?;
        let filter = if constant.numel() < LARGE_WEIGHTS {
            Filter::Small(weights)
        } else {
            let transformed = OnceBox::new();
            transformed.get_or_init(|| weights);
            Filter::Large { direct: Arc::new(DenseConv::prepare_int16(op, context)?), transformed }
        };
        Ok(Self { op: op.clone(), sub_filters, filter, epilogue: PreparedEpilogue::new(op.epilogue)? })
    }
}

/// The layout of one point's matrix in floats, with the panels of the direct form.
fn point_packing(direct: &Weights, sub_filters: SubFilters) -> Packing {
    direct.packing.with_depth(direct.packing.depth() / (9 * sub_filters.count()))
}

/// Transforms the weights of the direct form into a matrix for each point of each sub-filter.
///
/// A direct panel holds one `[inputs, panel width]` slice for each tap, in row-major order of the taps. A transformed
/// panel is one such slice: a weighted sum of a sub-filter's nine. The sum is taken down the filter's columns first,
/// and that result serves all six points in a row of the 6x6 grid.
fn transform_filter(
    cpu: &CpuContext,
    direct: &Weights,
    sub_filters: SubFilters,
    packing: Packing,
) -> Result<Arc<Weights>> {
    let direct_depth = direct.packing.depth();
    let filter_width = 3 * sub_filters.across;
    let taps = direct.elements()?;

    let weights = Weights::from_buffered_panels(
        cpu,
        packing,
        sub_filters.count() * POINTS,
        3 * packing.depth(),
        |panel, buffer, out| {
            let sub_filter = panel.matrix / POINTS;
            let point = panel.matrix % POINTS;
            let point_y = point / FILTER_TRANSFORM.len();
            let point_x = point % FILTER_TRANSFORM.len();
            let tap_len = out.len();
            let column_sums = &mut buffer[..3 * tap_len];
            if point_x == 0 {
                let first_tap = sub_filters.top(sub_filter) * filter_width + sub_filters.left(sub_filter);
                let start = panel.first_column * direct_depth + first_tap * tap_len;
                weighted_sum(&taps[start..], filter_width * tap_len, FILTER_TRANSFORM[point_y], column_sums);
            }
            weighted_sum(column_sums, tap_len, FILTER_TRANSFORM[point_x], out);
        },
    )?;
    Ok(Arc::new(weights))
}

/// Fills `out` with the weighted sum of three slices of `terms` that start `stride` elements apart.
fn weighted_sum(terms: &[f32], stride: usize, factors: [f32; 3], out: &mut [f32]) {
    let len = out.len();
    let first = &terms[..len];
    let second = &terms[stride..][..len];
    let third = &terms[2 * stride..][..len];
    for (i, sum) in out.iter_mut().enumerate() {
        *sum = factors[0] * first[i] + factors[1] * second[i] + factors[2] * third[i];
    }
}

impl Kernel for Winograd {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let geometry = Geometry::of_conv(&self.op, context.inputs)?;
        let weights = match &self.filter {
            Filter::Small(weights) => weights.clone(),
            Filter::Large { direct, .. } if tiles_per_image(&geometry) < MIN_TILES => {
                return direct.clone().specialise(context);
            }
            Filter::Large { direct, transformed } => match transformed.get() {
                Some(weights) => weights.clone(),
                None => {
                    // Callers that race here make the same weights, and none waits for another's transform.
                    let packing = point_packing(&direct.weights, self.sub_filters);
                    let weights =
                        transform_filter(context.device.cpu(), &direct.weights, self.sub_filters, packing)?;
                    transformed.get_or_init(|| weights).clone()
                }
            },
        };
        let division = divide(context.device.cpu(), &geometry, &weights, self.sub_filters);
        let Self { sub_filters, epilogue, .. } = *self;
        Ok(Arc::new(WinogradLaunch { weights, sub_filters, epilogue, geometry, division }))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        operand == 1
    }
}

fn tiles_per_image(geometry: &Geometry) -> usize {
    geometry.height.div_ceil(SIDE) * geometry.width.div_ceil(SIDE)
}

/// Divides the result into tasks.
///
/// Threads share out rows of tiles. Only if there are too few tiles for a run each do they share out the output
/// channels too, since tasks that have the same tiles repeat the transform of the input.
fn divide(cpu: &CpuContext, geometry: &Geometry, weights: &Weights, sub_filters: SubFilters) -> Division {
    let [inputs, outputs] = weights.packing.size();
    let panel_width = weights.packing.panel_width();
    let tiles = tiles_per_image(geometry);
    let work_per_tile = sub_filters.count() * POINTS * inputs * outputs;
    let tasks = cpu.tasks_for((geometry.batch * tiles).saturating_mul(work_per_tile));
    let busy_threads = tasks.min(cpu.threads());
    // A run never spans two images, so each image is at least one.
    let runs = geometry.batch * (tiles / sub_filters.min_run_tiles()).max(1);

    let parts = if runs < busy_threads {
        let across = busy_threads.div_ceil(runs).min(outputs / panel_width).max(1);
        Parts { down: busy_threads.div_ceil(across), across }
    } else {
        Parts { down: tasks.min(runs - runs % busy_threads), across: 1 }
    };
    let channels = Axis { sections: 1, section_len: outputs, unit_len: panel_width };
    Division::new(cpu, geometry.pixel_axis(SIDE), channels, parts)
}

/// A [`Winograd`] for images of one size.
struct WinogradLaunch {
    /// A matrix for each point of each sub-filter.
    weights: Arc<Weights>,
    sub_filters: SubFilters,
    epilogue: PreparedEpilogue,
    geometry: Geometry,
    division: Division,
}

impl Launch for WinogradLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let geometry = &self.geometry;
        let image_at = images(inputs[0].data()?, inputs[0].dims());
        self.epilogue.apply_to(inputs, &geometry.dims(), &mut outputs[0], |epilogue, out| {
            self.division.run(cpu, MatrixMut::new(out, geometry.channels), |block, out| {
                let task = Task {
                    cpu,
                    launch: self,
                    image: image_at(block.rows.section),
                    rows: geometry.rows_of(&block.rows.local),
                    channels: block.columns.local,
                };
                task.run(&epilogue.block(block.rows.global, block.columns.global), out)
            })
        })
    }
}

/// One thread's work on one image.
///
/// Its scratch holds matrices with a row for each tile of a run. A row has all channels at the first point, then all
/// at the second, and so on. So each point is a block of columns, and one product serves it for the whole run.
struct Task<'a> {
    cpu: &'a CpuContext,
    launch: &'a WinogradLaunch,
    image: Image<'a>,
    /// The image rows of the result. They start at a multiple of [`SIDE`].
    rows: Range<usize>,
    /// The output channels.
    channels: Range<usize>,
}

impl Task<'_> {
    /// The distance between tiles in the matrix of transformed input.
    fn points_stride(&self) -> usize {
        POINTS * self.image.channels + SKEW
    }

    /// The distance between tiles in a matrix of sums.
    fn sums_stride(&self) -> usize {
        POINTS * self.channels.len() + SKEW
    }

    /// Fills `out`, which has a matrix row for each pixel of the task, a run of tiles at a time.
    fn run(&self, epilogue: &EpilogueArgs, mut out: MatrixMut) -> Result<()> {
        let sub_filters = self.launch.sub_filters;
        let width = self.launch.geometry.width;
        let [pixels, outputs] = out.size();
        let tiles_per_row = width.div_ceil(SIDE);
        let tiles_above = self.rows.start / SIDE * tiles_per_row;
        let tiles = self.rows.len().div_ceil(SIDE) * tiles_per_row;

        // Several sub-filters need a second matrix of sums.
        let scratch_per_tile = self.points_stride() + sub_filters.count().min(2) * self.sums_stride();
        let max_run_tiles = (RUN_LEN / scratch_per_tile).max(sub_filters.min_run_tiles());
        let run_tiles = tiles.div_ceil(tiles.div_ceil(max_run_tiles));

        self.cpu.with_scratch(run_tiles * scratch_per_tile, |scratch| {
            for run in pieces(0..tiles, run_tiles) {
                // The input is the whole image, while `out` starts at the task's first row.
                let in_image =
                    Tiles { per_row: tiles_per_row, run: tiles_above + run.start..tiles_above + run.end };
                let in_out = Tiles { per_row: tiles_per_row, run };
                let sums =
                    self.sum_sub_filters(&in_image, &mut scratch[..in_image.run.len() * scratch_per_tile])?;
                transform_sums(
                    self.cpu.isa(),
                    sums,
                    &in_out,
                    width,
                    epilogue,
                    out.block(0..pixels, 0..outputs),
                );
            }
            Ok(())
        })
    }

    /// Computes the sums at each point of a run of tiles, over all sub-filters.
    fn sum_sub_filters<'s>(&self, tiles: &Tiles, scratch: &'s mut [f32]) -> Result<Matrix<'s>> {
        let count = tiles.run.len();
        let (points, all_sums) = scratch.split_at_mut(count * self.points_stride());
        // Each sub-filter adds to the sums of the one before, so two matrices take turns.
        let (mut sums, mut earlier_sums) = all_sums.split_at_mut(count * self.sums_stride());
        for sub_filter in 0..self.launch.sub_filters.count() {
            let mut addend = None;
            if sub_filter > 0 {
                std::mem::swap(&mut sums, &mut earlier_sums);
                addend = Some(Matrix::new(earlier_sums, self.sums_stride()));
            }
            self.transform_input(sub_filter, tiles, MatrixMut::new(points, self.points_stride()));
            let points = Matrix::new(points, self.points_stride());
            self.multiply_points(sub_filter, points, addend, MatrixMut::new(sums, self.sums_stride()))?;
        }
        Ok(Matrix::new(sums, self.sums_stride()).block(0..count, 0..POINTS * self.channels.len()))
    }

    /// Transforms the pixels that one sub-filter meets in a run of tiles.
    fn transform_input(&self, sub_filter: usize, tiles: &Tiles, mut points: MatrixMut) {
        let WinogradLaunch { sub_filters, geometry, .. } = self.launch;
        // A sub-filter that lies further down or right sees the image with that much less padding.
        let top = geometry.down.before as isize - sub_filters.top(sub_filter) as isize;
        let left = geometry.across.before as isize - sub_filters.left(sub_filter) as isize;
        let points = points.block(0..tiles.run.len(), 0..POINTS * self.image.channels);
        transform_image(self.cpu.isa(), self.image, Padding { top, left }, tiles, points);
    }

    /// Computes `sums = points * weights + addend` at each point of one sub-filter.
    fn multiply_points(
        &self,
        sub_filter: usize,
        points: Matrix,
        addend: Option<Matrix>,
        mut sums: MatrixMut,
    ) -> Result<()> {
        let tiles = sums.rows();
        let inputs = self.image.channels;
        let outputs = self.channels.len();
        for point in 0..POINTS {
            let left = points.block(0..tiles, point * inputs..(point + 1) * inputs);
            let weights =
                self.launch.weights.packed(sub_filter * POINTS + point)?.columns(self.channels.clone());
            let columns = point * outputs..(point + 1) * outputs;
            let residual = addend.map(|addend| addend.block(0..tiles, columns.clone()));
            let epilogue = EpilogueArgs { residual, ..EpilogueArgs::default() };
            product::gemm(self.cpu, left.into(), weights, &epilogue, sums.block(0..tiles, columns))?;
        }
        Ok(())
    }
}
