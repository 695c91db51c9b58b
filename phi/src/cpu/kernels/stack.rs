//! Convolutions that feed each other, a few lines at a time, so that the images between them stay in the cache.
//!
//! Each layer but the last keeps a rolling band of its result. Lines that the next step still needs move to the
//! top of the band, so only the seams between tasks are computed twice.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Image};

use super::F32;
use super::conv::DenseConv;
use super::conv_transpose::TransposedConv;
use super::depthwise::Depthwise;
use super::lines::{Band, ByLines, Geometry};
use super::strip::images;
use super::tiling::Tiling;
use super::{dims4, units};
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{ConvStack, Layer};
use crate::{DType, DenseTensor, DeviceContext, Fact, Layout, Result};

register!(Strips, "strips", F32, layout(Layout::Nhwc));

/// The elements in all bands together. Only two are in use at a time, and short steps move more lines up.
const BANDS: usize = 384 << 10;
/// With fewer lines in a task, its seams cost more than an uneven share would.
const MIN_TASK_LINES: usize = 24;

struct Strips {
    op: ConvStack,
    kernels: Vec<Box<dyn ByLines>>,
}

impl Prepare for Strips {
    type Op = ConvStack;

    fn prepare(op: &ConvStack, context: &PrepareContext) -> Result<Self, Decline> {
        let (_, inner) = op.0.split_last().ok_or("it has no layers")?;
        require(inner.iter().all(|layer| !layer.epilogue().residual), "an inner layer has a residual")?;
        let image = Fact::new(DType::F32, [None; 4]);
        let kernels = op.layers().map(|(layer, own)| {
            let context = PrepareContext {
                inputs: &ConvStack::operands(&image, &context.inputs[own]),
                device: context.device,
            };
            match layer {
                Layer::Conv(op) if op.groups > 1 => boxed::<Depthwise>(op, &context),
                Layer::Conv(op) => boxed::<DenseConv>(op, &context),
                Layer::Transposed(op) => {
                    boxed::<Tiling>(op, &context).or_else(|_| boxed::<TransposedConv>(op, &context))
                }
            }
        });
        Ok(Self { op: op.clone(), kernels: kernels.collect::<Result<_, _>>()? })
    }
}

fn boxed<K: Prepare + ByLines>(op: &K::Op, context: &PrepareContext) -> Result<Box<dyn ByLines>, Decline> {
    Ok(Box::new(K::prepare(op, context)?))
}

impl Kernel for Strips {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        self.op.layers().any(|(_, own)| own.start == operand)
    }
}

impl Launch for Strips {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (mut stages, mut image, mut last_operands) = (Vec::new(), inputs[0].without_data(), 0..0);
        for ((layer, own), kernel) in self.op.layers().zip(&self.kernels) {
            let operands = ConvStack::operands(&image, &inputs[own.clone()]);
            let (geometry, tail) =
                (Geometry::of(layer, &operands)?, kernel.finish().tail(inputs[own.clone()].get(1))?);
            drop(operands);
            (image, last_operands) = (DenseTensor::shape_only(DType::F32, &geometry.dims)?, own);
            stages.push(Stage { kernel: &**kernel, geometry, tail });
        }
        let (cpu, step, last) = (context.cpu(), step_for(&stages), &stages[stages.len() - 1]);
        let (source, [batch, height, width, channels]) =
            (images(inputs[0].data()?, inputs[0].dims()), dims4(image.dims()));
        let cpu = cpu.with_tasks_up_to(batch.max(batch * height / MIN_TASK_LINES));
        let work = crate::Op::multiply_adds(&self.op, inputs) as usize + MOVE_COST * stages.len();

        let operands = ConvStack::operands(inputs[0], &inputs[last_operands]);
        last.kernel.finish().around(&operands, image.dims(), &mut outputs[0], |tail, out| {
            cpu.split_planes(out, [height, width * channels], work, |index, lines, out| {
                cpu.with_scratch(band_lens(&stages, step).sum(), |mut scratch| {
                    let lend =
                        |len| Rolling { data: scratch.split_off_mut(..len).unwrap_or_default(), lines: 0..0 };
                    let mut bands: Vec<_> = band_lens(&stages, step).map(lend).collect();
                    for (first, out) in lines.step_by(step).zip(out.chunks_mut(step * width * channels)) {
                        let (pixel, count) = ((index * height + first) * width, out.len() / channels);
                        let ahead =
                            [first + step, first + 2 * step].map(|end| sources_end(&stages, end.min(height)));
                        let upcoming = units(
                            source(index).data,
                            ahead[0]..ahead[1],
                            inputs[0].dims()[2] * inputs[0].dims()[3],
                        );
                        let tail = EpilogueArgs { upcoming, ..tail.block(pixel..pixel + count, 0..channels) };
                        compute(
                            &cpu,
                            source(index),
                            &stages,
                            &mut bands,
                            first..first + count / width,
                            &tail,
                            out,
                        )?;
                    }
                    Ok(())
                })
            })
        })
    }
}

struct Stage<'a> {
    kernel: &'a dyn ByLines,
    geometry: Geometry,
    /// Without the residual.
    tail: EpilogueArgs<'a>,
}

/// Some lines of a stage's result.
struct Rolling<'a> {
    data: &'a mut [f32],
    lines: Range<usize>,
}

/// The elements of each band, from the last to the first, if the result is made `step` lines at a time.
fn band_lens<'a>(stages: &'a [Stage], step: usize) -> impl Iterator<Item = usize> + 'a {
    stages.windows(2).rev().scan(step, |lines, pair| {
        *lines = pair[1].geometry.most_sources(*lines);
        Some(*lines * pair[0].geometry.line_len())
    })
}

/// As many lines as fit the cache. A transposed convolution makes several from one, and they stay together.
fn step_for(stages: &[Stage]) -> usize {
    let height = stages[stages.len() - 1].geometry.dims[1];
    let mut step =
        stages.iter().map(|stage| stage.geometry.growth()).fold(1, usize::saturating_mul).min(height);
    while step < height && band_lens(stages, 2 * step).sum::<usize>() <= BANDS {
        step *= 2;
    }
    step
}

/// How many lines of the image the first `lines` of the result depend on.
fn sources_end(stages: &[Stage], lines: usize) -> usize {
    stages.iter().rev().fold(lines, |lines, stage| stage.geometry.sources(&(0..lines.max(1))).end)
}

/// Computes lines of the last stage, after rolling the bands before it on to what those need.
fn compute(
    cpu: &CpuContext,
    source: Image,
    stages: &[Stage],
    bands: &mut [Rolling],
    lines: Range<usize>,
    tail: &EpilogueArgs,
    out: &mut [f32],
) -> Result<()> {
    let (stage, earlier) = (&stages[stages.len() - 1], &stages[..stages.len() - 1]);
    let (Some(feeder), Some((band, bands))) = (earlier.last(), bands.split_first_mut()) else {
        return stage.kernel.lines(cpu, Band::whole(source), &stage.geometry, lines, tail, out);
    };
    let (needed, len) = (stage.geometry.sources(&lines), feeder.geometry.line_len());
    let kept = band.lines.end.saturating_sub(needed.start);
    band.data.copy_within((band.lines.len() - kept) * len..band.lines.len() * len, 0);
    band.lines = needed.clone();
    let data = &mut band.data[..needed.len() * len];
    if kept < needed.len() {
        compute(
            cpu,
            source,
            earlier,
            bands,
            needed.start + kept..needed.end,
            &feeder.tail,
            &mut data[kept * len..],
        )?;
    }
    let [_, _, width, channels] = feeder.geometry.dims;
    let band =
        Band { image: Image { data, height: needed.len(), width, channels }, first_line: needed.start };
    stage.kernel.lines(cpu, band, &stage.geometry, lines, tail, out)
}
