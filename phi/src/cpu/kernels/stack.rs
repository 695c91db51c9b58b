//! Convolutions that feed each other, a few image rows at a time, so that the images between them stay in the cache.
//!
//! A task makes its rows of the result in steps. Each layer but the last keeps a rolling band of its own result,
//! which has the rows that the next layer needs for the current step. Rows that the following step still needs move
//! to the top of the band, so only the seams between tasks are computed twice.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Image, MatrixMut};

use super::F32;
use super::conv::DenseConv;
use super::conv_transpose::TransposedConv;
use super::depthwise::Depthwise;
use super::division::{Division, pieces};
use super::geometry::Geometry;
use super::int8::{HasInt8, Int8};
use super::int16::{HasInt16, Int16};
use super::planar::Planar;
use super::rounded_depthwise::RoundedDepthwise;
use super::rows::{Band, RowKernel, RowRequest};
use super::strip::images;
use super::tiling::Tiling;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Conv2d, ConvStack, Layer, Op};
use crate::{DType, DenseTensor, DeviceContext, Fact, Layout, Precision, Result};

register!(Strips, "strips", &[DType::F32, DType::I8], layout(Layout::Nhwc));
register!(Int16<Strips>, "strips_int16", F32, layout(Layout::Nhwc), precision(Precision::Fast), rank(1));

/// The most elements in all bands together. Only two are in use at a time, and short steps move more rows up.
const MAX_BANDS_LEN: usize = 384 << 10;
/// With fewer rows in a task, its seams cost more than an uneven share would.
const MIN_TASK_ROWS: usize = 24;
/// With fewer pixels in a task, reading all the weights costs more than an uneven share would.
const MIN_TASK_PIXELS: usize = 96;

struct Strips {
    op: ConvStack,
    /// The kernel of each layer.
    kernels: Vec<Box<dyn RowKernel>>,
}

impl Prepare for Strips {
    type Op = ConvStack;

    fn supports(op: &ConvStack, context: &PrepareContext) -> Result<(), Decline> {
        let (_, inner) = op.0.split_last().ok_or("it has no layers")?;
        require(inner.iter().all(|layer| !layer.epilogue().residual), "an inner layer has a residual")?;
        require(
            !op.0[1..].iter().any(|layer| matches!(layer, Layer::Planar(_))),
            "a later layer reads planes",
        )?;
        map_layers(op, context, supports_layer)?;
        Ok(())
    }

    fn prepare(op: &ConvStack, context: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self { op: op.clone(), kernels: map_layers(op, context, prepare_layer)? })
    }
}

/// Each layer that gains by 16-bit integers uses them, and the others stay as they are.
impl HasInt16 for Strips {
    fn gains_by_int16(op: &ConvStack, context: &PrepareContext) -> Result<(), Decline> {
        let gains = map_layers(op, context, |layer, context| Ok(int16_layer(layer, context).is_some()))?;
        require(gains.contains(&true), "no layer gains by 16-bit integers")
    }

    fn prepare_int16(op: &ConvStack, context: &PrepareContext) -> Result<Self, Decline> {
        let kernels = map_layers(op, context, |layer, context| match int16_layer(layer, context) {
            Some(op) => Ok(Box::new(DenseConv::prepare_int16(op, context)?) as Box<dyn RowKernel>),
            None => prepare_layer(layer, context),
        })?;
        Ok(Self { op: op.clone(), kernels })
    }
}

/// The layer's convolution, if it is a dense one that gains by 16-bit integers.
fn int16_layer<'a>(layer: &'a Layer, context: &PrepareContext) -> Option<&'a Conv2d> {
    match layer {
        Layer::Conv(op) if op.groups == 1 && DenseConv::gains_by_int16(op, context).is_ok() => Some(op),
        _ => None,
    }
}

/// Calls `visit` for each layer, with the context that it would have as an operator of its own.
pub(super) fn map_layers<T>(
    op: &ConvStack,
    context: &PrepareContext,
    visit: fn(&Layer, &PrepareContext) -> Result<T, Decline>,
) -> Result<Vec<T>, Decline> {
    let image = Fact::new(DType::F32, [None; 4]);
    let mut results = Vec::new();
    for (layer, own_operands) in op.layers() {
        let inputs = ConvStack::operands(&image, &context.inputs[own_operands]);
        results.push(visit(layer, &PrepareContext { inputs: &inputs, ..*context })?);
    }
    Ok(results)
}

fn supports_layer(layer: &Layer, context: &PrepareContext) -> Result<(), Decline> {
    match layer {
        Layer::Conv(op) if op.groups > 1 => Depthwise::supports(op, context),
        Layer::Conv(op) => DenseConv::supports(op, context),
        Layer::Quantized(op) if RoundedDepthwise::supports(op, context).is_ok() => Ok(()),
        Layer::Quantized(op) => Int8::<DenseConv>::supports(op, context),
        Layer::Transposed(op) if Tiling::supports(op, context).is_ok() => Ok(()),
        Layer::Transposed(op) => TransposedConv::supports(op, context),
        Layer::Planar(op) => Planar::supports(op, context),
    }
}

fn prepare_layer(layer: &Layer, context: &PrepareContext) -> Result<Box<dyn RowKernel>, Decline> {
    Ok(match layer {
        Layer::Conv(op) if op.groups > 1 => Box::new(Depthwise::prepare(op, context)?),
        Layer::Conv(op) => Box::new(DenseConv::prepare(op, context)?),
        Layer::Quantized(op) if RoundedDepthwise::supports(op, context).is_ok() => {
            Box::new(RoundedDepthwise::prepare(op, context)?)
        }
        Layer::Quantized(op) => Box::new(DenseConv::prepare_int8(op, context)?),
        Layer::Transposed(op) if Tiling::supports(op, context).is_ok() => {
            Box::new(Tiling::prepare(op, context)?)
        }
        Layer::Transposed(op) => Box::new(TransposedConv::prepare(op, context)?),
        Layer::Planar(op) => Box::new(Planar::prepare(op, context)?),
    })
}

impl Kernel for Strips {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let mut geometries = Vec::new();
        let mut image = context.inputs[0].without_data();
        for (layer, own_operands) in self.op.layers() {
            let geometry =
                Geometry::of_layer(layer, &ConvStack::operands(&image, &context.inputs[own_operands]))?;
            image = DenseTensor::shape_only(DType::F32, &geometry.dims())?;
            geometries.push(geometry);
        }
        let step_rows = choose_step_rows(&geometries);
        let band_lens = band_lens(&geometries, step_rows);

        let result = &geometries[geometries.len() - 1];
        // Only a window after the first layer makes tasks compute the same rows.
        let has_seams = geometries[1..].iter().any(|geometry| geometry.down.span() > geometry.down.stride);
        let min_task_rows = if has_seams { MIN_TASK_ROWS } else { MIN_TASK_PIXELS.div_ceil(result.width) };
        let max_tasks = result.batch.max(result.batch * result.height / min_task_rows);
        let cpu = context.device.cpu().with_tasks_up_to(max_tasks);
        let work = self.op.multiply_adds(context.inputs) as usize + MOVE_COST * geometries.len();
        let division = Division::by_rows(&cpu, result.pixel_axis(1), result.channels, work);
        Ok(Arc::new(StripsLaunch { kernel: self, geometries, step_rows, band_lens, division }))
    }

    fn arithmetic(&self) -> Option<DType> {
        let is_int8 = |layer: &Layer| matches!(layer, Layer::Quantized(op) if op.product.groups == 1);
        if self.op.0.iter().any(is_int8) { Some(DType::I8) } else { None }
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        self.op.layers().any(|(_, own_operands)| own_operands.start == operand)
    }
}

/// Chooses how many rows of the result make a step: as many as leave the bands in the cache.
fn choose_step_rows(geometries: &[Geometry]) -> usize {
    let height = geometries[geometries.len() - 1].height;
    // Transposed convolutions make several rows from one, and those stay in one step.
    let upscaling = geometries.iter().map(Geometry::upscaling).fold(1, usize::saturating_mul);
    let mut step_rows = upscaling.min(height);
    while step_rows < height && band_lens(geometries, 2 * step_rows).iter().sum::<usize>() <= MAX_BANDS_LEN {
        step_rows *= 2;
    }
    step_rows
}

/// The elements in the band of each layer but the last, if the result is made `step_rows` rows at a time.
fn band_lens(geometries: &[Geometry], step_rows: usize) -> Vec<usize> {
    let mut lens = vec![0; geometries.len() - 1];
    let mut rows = step_rows;
    for layer in (0..lens.len()).rev() {
        rows = geometries[layer + 1].max_source_rows(rows);
        lens[layer] = rows * geometries[layer].row_len();
    }
    lens
}

/// A [`Strips`] for images of one size.
struct StripsLaunch {
    kernel: Arc<Strips>,
    /// The geometry of each layer.
    geometries: Vec<Geometry>,
    /// The rows of the result in a step.
    step_rows: usize,
    /// The elements in the band of each layer but the last.
    band_lens: Vec<usize>,
    division: Division,
}

impl Launch for StripsLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let stages = self.stages(inputs)?;
        let last = &stages[stages.len() - 1];
        let result = last.geometry;
        let last_operands = ConvStack::operands(inputs[0], &inputs[last.own_operands.clone()]);
        let image_at = images(inputs[0].data()?, inputs[0].dims());

        last.kernel.epilogue().apply_to(&last_operands, &result.dims(), &mut outputs[0], |epilogue, out| {
            self.division.run(cpu, MatrixMut::new(out, result.channels), |block, out| {
                let task = Task { cpu, launch: self, stages: &stages, input: image_at(block.rows.section) };
                let epilogue = epilogue.block(block.rows.global, block.columns.global);
                task.run(result.rows_of(&block.rows.local), &epilogue, out.into_slice())
            })
        })
    }
}

impl StripsLaunch {
    /// Joins each layer with its operands in this call.
    fn stages<'a>(&'a self, inputs: &[&'a DenseTensor]) -> Result<Vec<Stage<'a>>> {
        let mut stages = Vec::with_capacity(self.geometries.len());
        for (index, (_, own_operands)) in self.kernel.op.layers().enumerate() {
            let kernel = &*self.kernel.kernels[index];
            let operands = ConvStack::operands(inputs[0], &inputs[own_operands.clone()]);
            let epilogue = kernel.epilogue().args_without_residual(&operands)?;
            stages.push(Stage { kernel, geometry: &self.geometries[index], own_operands, epilogue });
        }
        Ok(stages)
    }

    /// How many rows of the stack's input the first `result_rows` rows of its result depend on.
    fn input_rows_for(&self, result_rows: usize) -> usize {
        let mut rows = result_rows;
        for geometry in self.geometries.iter().rev() {
            rows = geometry.source_rows(&(0..rows.max(1))).end;
        }
        rows
    }
}

/// A layer during one call.
struct Stage<'a> {
    kernel: &'a dyn RowKernel,
    geometry: &'a Geometry,
    /// Which of the stack's operands are the layer's filter, bias and residual.
    own_operands: Range<usize>,
    /// The epilogue without a residual, which only the last layer can have.
    epilogue: EpilogueArgs<'a>,
}

/// The latest rows of a layer's result.
struct RollingBand<'a> {
    data: &'a mut [f32],
    /// The rows that `data` starts with.
    rows: Range<usize>,
}

impl RollingBand<'_> {
    /// Moves on to later rows. Those that it already has go to the top, and the rest are returned.
    fn roll_to(&mut self, rows: Range<usize>, row_len: usize) -> Range<usize> {
        let held = self.rows.len();
        let kept = self.rows.end.saturating_sub(rows.start);
        self.data.copy_within((held - kept) * row_len..held * row_len, 0);
        self.rows = rows.clone();
        rows.start + kept..rows.end
    }
}

/// One thread's work on one image.
struct Task<'a> {
    cpu: &'a CpuContext,
    launch: &'a StripsLaunch,
    stages: &'a [Stage<'a>],
    input: Image<'a>,
}

impl<'a> Task<'a> {
    /// Computes some rows of the stack's result, step by step. `out` and the residual hold exactly those rows.
    fn run(&self, rows: Range<usize>, epilogue: &EpilogueArgs, out: &mut [f32]) -> Result<()> {
        let StripsLaunch { step_rows, ref band_lens, .. } = *self.launch;
        let result = self.result();
        self.cpu.with_scratch(band_lens.iter().sum(), |mut scratch| {
            let mut bands = Vec::with_capacity(band_lens.len());
            for &len in band_lens {
                let (data, rest) = scratch.split_at_mut(len);
                bands.push(RollingBand { data, rows: 0..0 });
                scratch = rest;
            }
            for (step, out) in
                pieces(rows.clone(), step_rows).zip(out.chunks_mut(step_rows * result.row_len()))
            {
                let first_pixel = (step.start - rows.start) * result.width;
                let pixels = first_pixel..first_pixel + step.len() * result.width;
                let upcoming = self.input_of_step_after(step.start);
                let epilogue = EpilogueArgs { upcoming, ..epilogue.block(pixels, 0..result.channels) };
                self.compute(&mut bands, step, &epilogue, out)?;
            }
            Ok(())
        })
    }

    /// The geometry of the last layer.
    fn result(&self) -> &Geometry {
        self.stages[self.stages.len() - 1].geometry
    }

    /// The new rows of the input that the next step will read, so that this one can prefetch them.
    fn input_of_step_after(&self, first_row: usize) -> &'a [f32] {
        if matches!(self.launch.kernel.op.0[0], Layer::Planar(_)) {
            // The rows of planes are not in one piece.
            return &[];
        }
        let step_rows = self.launch.step_rows;
        let height = self.result().height;
        let start = self.launch.input_rows_for(height.min(first_row + step_rows));
        let end = self.launch.input_rows_for(height.min(first_row + 2 * step_rows));
        let row_len = self.input.width * self.input.channels;
        &self.input.data[start * row_len..end * row_len]
    }

    /// Computes rows of one layer, given the bands of all layers before it.
    ///
    /// It first rolls the last of those on to the rows that it needs, and fills it by calling itself.
    fn compute(
        &self,
        bands: &mut [RollingBand],
        rows: Range<usize>,
        epilogue: &EpilogueArgs,
        out: &mut [f32],
    ) -> Result<()> {
        let Stage { kernel, geometry, .. } = self.stages[bands.len()];
        let source = match bands.split_last_mut() {
            None => Band::whole(self.input),
            Some((band, earlier_bands)) => {
                let previous = &self.stages[earlier_bands.len()];
                let Geometry { width, channels, .. } = *previous.geometry;
                let row_len = width * channels;
                let needed = geometry.source_rows(&rows);
                let missing = band.roll_to(needed.clone(), row_len);
                let data = &mut band.data[..needed.len() * row_len];
                if !missing.is_empty() {
                    let unfilled = &mut data[(missing.start - needed.start) * row_len..];
                    self.compute(earlier_bands, missing, &previous.epilogue, unfilled)?;
                }
                Band { image: Image { data, height: needed.len(), width, channels }, first_row: needed.start }
            }
        };
        kernel.compute_rows(self.cpu, RowRequest { source, geometry, rows, epilogue }, out)
    }
}
