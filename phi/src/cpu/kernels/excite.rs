//! Squeeze-and-excite an image at a time, so that the image is still in the cache when its gate is applied.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use ukernel::{ChannelMap, EpilogueArgs, Fold, Isa, Matrix, MatrixMut, Packing};

use super::epilogue::PreparedEpilogue;
use super::packed::constant_weights;
use super::stack::map_layers;
use super::weights::Weights;
use super::{F32, dims4, product, units, unless_overwritten};
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{ConvStack, Layer, Padding, SqueezeExcite};
use crate::{DenseTensor, DeviceContext, Result};

register!(Excite, "images", F32);

/// The elements that go into one row of partial sums. It is fixed, so that the order does not depend on the threads.
const PART_LEN: usize = 16 << 10;
/// A run of pixels has a multiple of this many elements if it can: four of the widest vectors.
const RUN_ALIGNMENT: usize = 64;
/// A run of several pixels has at most this many elements.
const MAX_RUN_LEN: usize = 512;

struct Excite {
    op: SqueezeExcite,
    layers: Vec<Dense>,
}

/// A layer that takes one pixel to one pixel.
struct Dense {
    weights: Weights,
    epilogue: PreparedEpilogue,
}

impl Dense {
    fn prepare(layer: &Layer, context: &PrepareContext) -> Result<Self, Decline> {
        let cpu = context.device.cpu();
        let filter = pointwise_filter(layer, context)?;
        let [outputs, inputs, _, _] = dims4(filter.dims());
        let packing = Packing::for_gemm(cpu.isa(), inputs, outputs);
        let weights = Weights::pack(cpu, packing, filter.data()?, [1, inputs])?;
        Ok(Self { weights, epilogue: PreparedEpilogue::new(layer.epilogue())? })
    }
}

/// The layer's filter, if it is a 1x1 convolution that takes one pixel to one pixel.
fn pointwise_filter<'a>(layer: &Layer, context: &'a PrepareContext) -> Result<&'a DenseTensor, Decline> {
    let Layer::Conv(op) = layer else { return Err("a layer is not a convolution".into()) };
    let filter = constant_weights(context)?;
    let is_unpadded = matches!(op.window.padding, Padding::Same | Padding::Explicit([[0, 0], [0, 0]]));
    let is_plain = is_unpadded && op.groups == 1 && !op.epilogue.residual;
    require(is_plain && filter.dims()[2..] == [1, 1], "a layer is not a plain 1x1 convolution")?;
    Ok(filter)
}

impl Prepare for Excite {
    type Op = SqueezeExcite;

    fn supports(op: &SqueezeExcite, context: &PrepareContext) -> Result<(), Decline> {
        let filters = map_layers(&op.layers, context, |layer, context| {
            PreparedEpilogue::supports(layer.epilogue())?;
            Ok(dims4(pointwise_filter(layer, context)?.dims()))
        })?;
        let [_, inputs, _, _] = *filters.first().ok_or("it has no layers")?;
        let [outputs, ..] = filters[filters.len() - 1];
        require(!op.applies_gate || inputs == outputs, "the gate broadcasts")
    }

    fn prepare(op: &SqueezeExcite, context: &PrepareContext) -> Result<Self, Decline> {
        let layers = map_layers(&op.layers, context, Dense::prepare)?;
        Ok(Self { op: op.clone(), layers })
    }
}

impl Kernel for Excite {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let [batch, height, width, channels] = dims4(context.inputs[0].dims());
        let threads = context.device.cpu().threads();
        let widths = self.layers.iter().map(|layer| layer.weights.packing.size()[1]);
        let widest = widths.fold(channels, usize::max);
        Ok(Arc::new(ExciteLaunch {
            kernel: self,
            pixels: height * width,
            channels,
            run_len: choose_run_len(channels),
            widest,
            // A few images that do not go round evenly would leave threads idle.
            shares_out_images: batch.is_multiple_of(threads) || batch >= 2 * threads,
        }))
    }

    fn is_prepacked(&self, operand: usize) -> bool {
        self.op.layers.layers().any(|(_, own_operands)| own_operands.start == operand)
    }

    fn may_overwrite(&self, operand: usize) -> bool {
        operand == 0 && self.op.applies_gate
    }
}

/// Chooses the elements in a run: some whole pixels that act as one, because together they fill whole vectors.
fn choose_run_len(channels: usize) -> usize {
    let pixels = RUN_ALIGNMENT >> channels.trailing_zeros().min(RUN_ALIGNMENT.ilog2());
    // Fewer pixels may still fill single vectors.
    let fitting = (MAX_RUN_LEN / channels).max(1);
    pixels.min(1 << fitting.ilog2()) * channels
}

/// An [`Excite`] for images of one size.
struct ExciteLaunch {
    kernel: Arc<Excite>,
    /// The pixels in an image.
    pixels: usize,
    channels: usize,
    /// The elements in a [run](choose_run_len).
    run_len: usize,
    /// The most channels of the image or of any layer.
    widest: usize,
    /// Whether each thread takes whole images. Otherwise all work on one image after the other.
    shares_out_images: bool,
}

impl Launch for ExciteLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let images = unless_overwritten(inputs[0])?;
        let mut epilogues = SmallVec::<[EpilogueArgs; 2]>::new();
        for (layer, (_, own_operands)) in self.kernel.layers.iter().zip(self.kernel.op.layers.layers()) {
            let operands = ConvStack::operands(inputs[0], &inputs[own_operands]);
            epilogues.push(layer.epilogue.args_without_residual(&operands)?);
        }
        let batch = inputs[0].dims()[0];
        let image_len = self.pixels * self.channels;
        let out = outputs[0].data_mut::<f32>()?;
        let result_len = out.len() / batch;

        let excite_images = |cpu: &CpuContext, indices: Range<usize>, out: &mut [f32]| {
            // The last images are the likeliest to be in the cache still, and the next step starts with the first.
            for (index, out) in indices.zip(out.chunks_exact_mut(result_len)).rev() {
                let image = images.map(|images| units(images, index..index + 1, image_len));
                self.excite(cpu, &epilogues, image, out)?;
            }
            Ok(())
        };
        if !self.shares_out_images {
            return excite_images(cpu, 0..batch, out);
        }
        let alone = cpu.for_work(0);
        let work_per_element = (2 * MOVE_COST * image_len).div_ceil(result_len);
        cpu.split(out, result_len, work_per_element, |indices, out| excite_images(&alone, indices, out))
    }
}

impl ExciteLaunch {
    /// Computes the result for one image. Without `image`, that is in `out`.
    fn excite(
        &self,
        cpu: &CpuContext,
        epilogues: &[EpilogueArgs],
        image: Option<&[f32]>,
        out: &mut [f32],
    ) -> Result<()> {
        let buffer_len = self.widest.max(self.run_len).next_multiple_of(RUN_ALIGNMENT);
        cpu.with_scratch(2 * buffer_len, |scratch| {
            let (mut values, mut next) = scratch.split_at_mut(buffer_len);
            self.average(cpu, image.unwrap_or(out), values)?;
            for (layer, epilogue) in self.kernel.layers.iter().zip(epilogues) {
                let weights = &layer.weights;
                let [inputs, outputs] = weights.packing.size();
                let result = MatrixMut::new(&mut next[..outputs], outputs);
                product::multiply(cpu, Matrix::new(&values[..inputs], inputs), weights, epilogue, result)?;
                std::mem::swap(&mut values, &mut next);
            }
            if !self.kernel.op.applies_gate {
                out.copy_from_slice(&values[..out.len()]);
                return Ok(());
            }
            for start in (self.channels..self.run_len).step_by(self.channels) {
                values.copy_within(..self.channels, start);
            }
            self.apply_gates(cpu, &values[..self.run_len], image, out)
        })
    }

    /// Puts the mean of each channel at the start of `sums`, which has room for a run.
    fn average(&self, cpu: &CpuContext, image: &[f32], sums: &mut [f32]) -> Result<()> {
        let part_len = PART_LEN.next_multiple_of(self.run_len);
        let sums = &mut sums[..self.run_len];
        cpu.with_scratch(image.len().div_ceil(part_len) * self.run_len, |partial_sums| {
            let work_per_element = part_len / self.run_len * MOVE_COST;
            cpu.split(partial_sums, self.run_len, work_per_element, |parts, partial_sums| {
                for (part, sums) in parts.zip(partial_sums.chunks_exact_mut(self.run_len)) {
                    sum_runs(
                        cpu.isa(),
                        &image[part * part_len..image.len().min((part + 1) * part_len)],
                        sums,
                    );
                }
                Ok(())
            })?;
            sum_runs(cpu.isa(), partial_sums, sums);
            Ok(())
        })?;
        let (means, other_pixels) = sums.split_at_mut(self.channels);
        ukernel::fold_rows(cpu.isa(), Fold::Sum, Matrix::new(other_pixels, self.channels), means);
        for mean in means {
            *mean /= self.pixels as f32;
        }
        Ok(())
    }

    /// Multiplies an image by the gates of a run. Without `image`, that is in `out`.
    fn apply_gates(
        &self,
        cpu: &CpuContext,
        gates: &[f32],
        image: Option<&[f32]>,
        out: &mut [f32],
    ) -> Result<()> {
        cpu.split(out, self.channels, MOVE_COST, |pixels, out| {
            let source = image.map(|image| units(image, pixels, self.channels));
            let (runs, rest) = out.split_at_mut(out.len() - out.len() % self.run_len);
            let rest_start = runs.len();
            scale_runs(cpu.isa(), gates, source.map(|source| &source[..rest_start]), runs);
            if !rest.is_empty() {
                scale_runs(cpu.isa(), &gates[..rest.len()], source.map(|source| &source[rest_start..]), rest);
            }
            Ok(())
        })
    }
}

/// Sets `sums` to the sum of the runs in `elements`, of which the last may be short.
fn sum_runs(isa: Isa, elements: &[f32], sums: &mut [f32]) {
    let (runs, rest) = elements.split_at(elements.len() - elements.len() % sums.len());
    sums[..rest.len()].copy_from_slice(rest);
    sums[rest.len()..].fill(0.0);
    ukernel::fold_rows(isa, Fold::Sum, Matrix::new(runs, sums.len()), sums);
}

/// Multiplies whole runs by their factors. Without a source it works in place.
fn scale_runs(isa: Isa, factors: &[f32], source: Option<&[f32]>, out: &mut [f32]) {
    let map = ChannelMap { factors, addends: None, floor: f32::NEG_INFINITY };
    let source = source.map(|source| Matrix::new(source, factors.len()));
    ukernel::map_channels(isa, map, source, MatrixMut::new(out, factors.len()));
}
