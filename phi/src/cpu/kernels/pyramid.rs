//! The sum of 3x3 convolutions over the levels of a pyramid, a few image rows at a time.
//!
//! A level of full size is an ordinary convolution. A smaller one is never enlarged. Instead one product multiplies
//! a row of its pixels by all nine taps, and each pixel of the result adds up the nine products that fall under
//! its window. A row of the result needs at most two such rows, so only the last two are kept.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Image, Matrix, MatrixMut, Packed, Packing};

use super::division::{Axis, Division, pieces};
use super::strip::{Windows, images};
use super::weights::order_by_tap;
use super::{F32, dims4};
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Op, Pyramid, WindowAxis};
use crate::{DenseTensor, DeviceContext, Result};

register!(ByRows, "lines", F32);

/// The taps of a 3x3 filter.
const TAPS: usize = 9;
/// The image rows of the result that stay in the cache until every level is added.
const STEP_ROWS: usize = 4;
/// Each task repeats a row or two of its neighbours' products, so it should have at least this many rows.
const MIN_TASK_ROWS: usize = 32;

struct ByRows(Pyramid);

impl Prepare for ByRows {
    type Op = Pyramid;

    fn supports(op: &Pyramid, _: &PrepareContext) -> Result<(), Decline> {
        require(op.scales.iter().skip(1).all(|&scale| scale > 1), "a later level has the full size")
    }

    fn prepare(op: &Pyramid, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for ByRows {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let cpu = context.device.cpu();
        let [batch, height, width, channels] = dims4(context.outputs[0].dims());
        let mut levels = Vec::new();
        let mut packed_len = 0;
        let mut filter_sets = 1;
        for (index, &scale) in self.0.scales.iter().enumerate() {
            let image_operand = 1 + 2 * index;
            let filter_operand = image_operand + 1;
            let [level_batch, level_height, level_width, depth] = dims4(context.inputs[image_operand].dims());
            if [level_batch, level_height * scale, level_width * scale] != [batch, height, width]
                || depth == 0
            {
                return Ok(Arc::new(Irregular(self)));
            }
            if context.inputs[filter_operand].dims()[0] > 1 {
                filter_sets = batch;
            }
            // At full size the taps are summed in the product. Otherwise each tap gets columns of its own.
            let packing = if scale == 1 {
                Packing::for_gemm(cpu.isa(), TAPS * depth, channels)
            } else {
                Packing::for_gemm(cpu.isa(), depth, TAPS * channels)
            };
            levels.push(LevelPlan { image_operand, filter_operand, scale, packing, offset: packed_len });
            packed_len += packing.storage_len();
        }
        if levels.is_empty() {
            return Ok(Arc::new(Irregular(self)));
        }
        let work = self.0.multiply_adds(context.inputs) as usize + MOVE_COST * levels.len();
        let pixels = Axis { sections: batch, section_len: height * width, unit_len: width };
        let cpu = cpu.with_tasks_up_to(batch * height / MIN_TASK_ROWS);
        let division = Division::by_rows(&cpu, pixels, channels, work);
        Ok(Arc::new(PyramidLaunch { levels, packed_len, filter_sets, width, channels, division }))
    }
}

/// Leaves to the reference kernel a pyramid whose levels broadcast or are empty.
struct Irregular(Arc<ByRows>);

impl Launch for Irregular {
    fn run(&self, _: &DeviceContext, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let ByRows(op) = &*self.0;
        op.reference(inputs, outputs)
    }
}

/// A [`ByRows`] for levels of one size, which each cover the whole result.
struct PyramidLaunch {
    levels: Vec<LevelPlan>,
    /// The elements in a set of packed filters, which has one for each level.
    packed_len: usize,
    /// The number of such sets: one if all images share their filters, and else one for each image.
    filter_sets: usize,
    width: usize,
    channels: usize,
    division: Division,
}

/// Where a level's operands are, and how its filter is packed.
struct LevelPlan {
    image_operand: usize,
    filter_operand: usize,
    scale: usize,
    packing: Packing,
    /// Where its filter starts in a set of packed filters.
    offset: usize,
}

impl Launch for PyramidLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let out = MatrixMut::new(outputs[0].data_mut()?, self.channels);
        cpu.with_scratch(self.filter_sets * self.packed_len, |filters| {
            self.pack_filters(cpu, inputs, filters)?;
            self.division.run(cpu, out, |block, out| {
                let levels = self.levels_of(block.rows.section, inputs, filters)?;
                let rows = block.rows.local.start / self.width..block.rows.local.end / self.width;
                self.sum_levels(cpu, &levels, rows, out.into_slice())
            })
        })
    }
}

impl PyramidLaunch {
    /// Packs every set of filters. They are computed operands, so this happens in each call.
    fn pack_filters(&self, cpu: &CpuContext, inputs: &[&DenseTensor], filters: &mut [f32]) -> Result<()> {
        cpu.split(filters, self.packed_len, MOVE_COST, |sets, filters| {
            for (set, storage) in sets.zip(filters.chunks_exact_mut(self.packed_len)) {
                for level in &self.levels {
                    level.pack_filter(
                        cpu,
                        inputs[level.filter_operand],
                        set,
                        &mut storage[level.offset..],
                    )?;
                }
            }
            Ok(())
        })
    }

    /// The levels of one image of the batch.
    fn levels_of<'a>(
        &self,
        index: usize,
        inputs: &[&'a DenseTensor],
        filters: &'a [f32],
    ) -> Result<Vec<Level<'a>>> {
        let filter_set = &filters[index % self.filter_sets * self.packed_len..];
        let mut levels = Vec::new();
        for plan in &self.levels {
            let input = inputs[plan.image_operand];
            let image_at = images(input.data()?, input.dims());
            let weights = plan.packing.view(&filter_set[plan.offset..]);
            levels.push(Level { image: image_at(index), weights, scale: plan.scale });
        }
        Ok(levels)
    }

    /// Fills `out` with some image rows of the result.
    fn sum_levels(
        &self,
        cpu: &CpuContext,
        levels: &[Level],
        rows: Range<usize>,
        out: &mut [f32],
    ) -> Result<()> {
        let (full_size, smaller) = levels.split_at(usize::from(levels[0].scale == 1));
        let row_len = self.width * self.channels;
        let ring_len = |level: &Level| 2 * level.image.width * TAPS * self.channels;
        cpu.with_scratch(smaller.iter().map(ring_len).sum(), |mut scratch| {
            let mut rings = Vec::new();
            for level in smaller {
                let (products, rest) = scratch.split_at_mut(ring_len(level));
                rings.push(Ring { level, products, next_row: 0 });
                scratch = rest;
            }
            for (step, out) in pieces(rows, STEP_ROWS).zip(out.chunks_mut(STEP_ROWS * row_len)) {
                match full_size.first() {
                    Some(level) => level.convolve(cpu, step.clone(), MatrixMut::new(out, self.channels))?,
                    None => out.fill(0.0),
                }
                for ring in &mut rings {
                    let scale = ring.level.scale;
                    for (y, out) in step.clone().zip(out.chunks_exact_mut(row_len)) {
                        ukernel::add_taps(cpu.isa(), ring.products_under(y), self.channels, scale, out);
                    }
                }
            }
            Ok(())
        })
    }
}

impl LevelPlan {
    /// Packs the filter that serves image `index`. It is stored as `[inputs, taps, channels]`.
    fn pack_filter(
        &self,
        cpu: &CpuContext,
        filters: &DenseTensor,
        index: usize,
        storage: &mut [f32],
    ) -> Result<()> {
        let [depth, columns] = self.packing.size();
        let len = depth * columns;
        let filter = &filters.data()?[index % filters.dims()[0] * len..][..len];
        if self.scale > 1 {
            self.packing.pack(filter, [columns, 1], storage);
            return Ok(());
        }
        cpu.with_scratch(len, |by_tap| {
            order_by_tap(filter, TAPS, columns, by_tap);
            self.packing.pack(by_tap, [columns, 1], storage);
            Ok(())
        })
    }
}

/// One level of one image, with its packed filter.
struct Level<'a> {
    image: Image<'a>,
    weights: Packed<'a>,
    /// How many times smaller than the result it is, along each side.
    scale: usize,
}

impl Level<'_> {
    /// Computes image rows of the convolution of a level of full size.
    fn convolve(&self, cpu: &CpuContext, rows: Range<usize>, out: MatrixMut) -> Result<()> {
        let image = self.image;
        let axis = |input| WindowAxis { input, taps: 3, stride: 1, dilation: 1, before: 1, after: 1 };
        let windows = Windows {
            image,
            channels: 0..image.channels,
            down: axis(image.height),
            across: axis(image.width),
            per_row: image.width,
        };
        windows.multiply(cpu, rows, self.weights, &EpilogueArgs::default(), out)
    }
}

/// The products with all taps of the last two rows of a smaller level.
struct Ring<'a> {
    level: &'a Level<'a>,
    /// The products of an even row, and then those of an odd row.
    products: &'a mut [f32],
    /// The level's first row that has been neither computed nor passed.
    next_row: usize,
}

impl Ring<'_> {
    /// The products under each filter row at row `y` of the result, or `None` over the padding.
    ///
    /// Rows must be asked for in ascending order.
    fn products_under(&mut self, y: usize) -> [Option<&[f32]>; 3] {
        let level_rows = [0, 1, 2].map(|filter_row| self.level_row_under(y, filter_row));
        for level_row in level_rows.into_iter().flatten() {
            if level_row >= self.next_row {
                self.compute(level_row);
            }
        }
        level_rows.map(|level_row| Some(&self.products[self.slot(level_row?)]))
    }

    /// The level's row under one filter row, whose window starts a row above `y`.
    fn level_row_under(&self, y: usize, filter_row: usize) -> Option<usize> {
        let level_row = (y + filter_row).checked_sub(1)? / self.level.scale;
        if level_row < self.level.image.height { Some(level_row) } else { None }
    }

    /// Where the products of a row of the level are kept.
    fn slot(&self, level_row: usize) -> Range<usize> {
        let len = self.products.len() / 2;
        let start = level_row % 2 * len;
        start..start + len
    }

    fn compute(&mut self, level_row: usize) {
        let Image { data, width, channels, .. } = self.level.image;
        let pixels = Matrix::new(&data[level_row * width * channels..][..width * channels], channels);
        let slot = self.slot(level_row);
        let columns = slot.len() / width;
        let out = MatrixMut::new(&mut self.products[slot], columns);
        ukernel::gemm(pixels.into(), self.level.weights, &EpilogueArgs::default(), out);
        self.next_row = level_row + 1;
    }
}
