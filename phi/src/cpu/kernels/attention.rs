//! Attention a head at a time. Heads are read and written where they lie, and scores never leave the cache.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{Activation, Arithmetic, EpilogueArgs, Matrix, MatrixMut, Packing, Source};

use super::{F32, dims4, reference_launch};
use crate::cpu::split::{Segment, segments};
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Attention, Op};
use crate::{DenseTensor, DeviceContext, Result};

register!(AttentionKernel, "heads", F32);

/// The queries whose scores exist at one time.
const QUERIES_PER_BAND: usize = 48;
/// With at most this many queries, as in a decoder's step, packing the keys and values costs more than it saves.
const FEW_QUERIES: usize = 3;

// The axes of a `View`.
const IMAGES: usize = 0;
const HEADS: usize = 1;
const ROWS: usize = 2;
const COLUMNS: usize = 3;

struct AttentionKernel(Attention);

impl Prepare for AttentionKernel {
    type Op = Attention;

    fn supports(op: &Attention, _: &PrepareContext) -> Result<(), Decline> {
        // Queries are read in place, so their channels must be the last axis as stored. Keys and values are packed,
        // which works if either their rows or their columns are.
        let [queries, keys, values] = &op.orders;
        let is_contiguous =
            queries.0[COLUMNS] == 3 && keys.0[ROWS..].contains(&3) && values.0[ROWS..].contains(&3);
        require(is_contiguous, "no axis is contiguous")
    }

    fn prepare(op: &Attention, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl AttentionKernel {
    /// The view of the queries, the keys or the values, which are the parts 0, 1 and 2.
    fn view(&self, part: usize, inputs: &[&DenseTensor]) -> View {
        let mut stored = View::dense(inputs, if self.0.is_joined { 0 } else { part });
        if self.0.is_joined {
            stored.dims[2] /= 3;
            stored.offset = part * stored.dims[2] * stored.dims[3];
        }
        let order = &self.0.orders[part];
        View {
            dims: dims4(&order.permute(&stored.dims)),
            strides: dims4(&order.permute(&stored.strides)),
            ..stored
        }
    }
}

impl Kernel for AttentionKernel {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let op = &self.0;
        let inputs = context.inputs;
        if inputs.iter().any(|input| input.numel() == 0) {
            return reference_launch(op.clone(), context);
        }
        let keys = self.view(1, inputs);
        let values = self.view(2, inputs);
        let [_, _, key_count, depth] = keys.dims;
        // The mask, if there is one, is the last operand.
        let mask = op.mask_in(inputs).map(|_| View::dense(inputs, inputs.len() - 1));
        if mask.is_some_and(|mask| mask.dims[COLUMNS] != key_count) {
            return reference_launch(op.clone(), context);
        }

        let cpu = context.device.cpu();
        let result = &context.outputs[0];
        let grid = HeadGrid::new(result.dims(), op.tokens_first);
        // Reading a head's keys and values costs as much as several queries do.
        let multiply_adds = op.multiply_adds(inputs) as usize;
        let work_per_element = multiply_adds + multiply_adds * MOVE_COST / (2 * grid.tokens) + MOVE_COST;
        let work = result.numel().saturating_mul(work_per_element);
        let has_contiguous_channels = keys.strides[COLUMNS] == 1 && values.strides[COLUMNS] == 1;
        Ok(Arc::new(ByHead {
            reads_in_place: grid.tokens <= FEW_QUERIES && has_contiguous_channels,
            scale: op.scale,
            queries: self.view(0, inputs),
            keys,
            values,
            mask,
            key_packing: Packing::for_gemm(cpu.isa(), depth, key_count),
            value_packing: Packing::for_gemm(cpu.isa(), key_count, values.dims[COLUMNS]),
            block: grid.block_size(cpu, work),
            grid,
        }))
    }
}

/// One head of one image.
#[derive(Clone, Copy)]
struct Head {
    image: usize,
    index: usize,
}

/// How to read an operand, or a third of a joined one, as `[images, heads, rows, columns]`.
#[derive(Clone, Copy)]
struct View {
    operand: usize,
    offset: usize,
    dims: [usize; 4],
    strides: [usize; 4],
}

impl View {
    /// An operand as it is stored, with leading axes of extent 1 if it has fewer than four.
    fn dense(inputs: &[&DenseTensor], operand: usize) -> Self {
        let own_dims = inputs[operand].dims();
        let mut dims = [1; 4];
        dims[4 - own_dims.len()..].copy_from_slice(own_dims);
        let [_, heads, rows, columns] = dims;
        Self { operand, offset: 0, dims, strides: [heads * rows * columns, rows * columns, columns, 1] }
    }

    /// The stride along an axis, or 0 if the axis broadcasts.
    fn step(&self, axis: usize) -> usize {
        if self.dims[axis] == 1 { 0 } else { self.strides[axis] }
    }

    /// The operand's elements from the start of a head on.
    fn head<'a>(&self, inputs: &[&'a DenseTensor], head: Head) -> Result<&'a [f32]> {
        let start = self.offset + head.image * self.step(IMAGES) + head.index * self.step(HEADS);
        Ok(&inputs[self.operand].data()?[start..])
    }

    /// One row of a head. The columns must be contiguous.
    fn row<'a>(&self, inputs: &[&'a DenseTensor], head: Head, row: usize) -> Result<&'a [f32]> {
        Ok(&self.head(inputs, head)?[row * self.step(ROWS)..][..self.dims[COLUMNS]])
    }

    /// Some rows of a head. The columns must be contiguous.
    fn rows<'a>(&self, inputs: &[&'a DenseTensor], head: Head, rows: Range<usize>) -> Result<Matrix<'a>> {
        let data = &self.head(inputs, head)?[rows.start * self.step(ROWS)..];
        Ok(Matrix::strided(data, rows.len(), self.dims[COLUMNS], self.step(ROWS)))
    }
}

/// The result as a matrix that is a grid of heads, each of `[tokens, channels]`.
///
/// With the tokens first, the heads of an image lie side by side. Otherwise all heads form one column.
struct HeadGrid {
    heads_per_image: usize,
    /// The heads of all images.
    head_count: usize,
    heads_across: usize,
    tokens: usize,
    channels: usize,
}

impl HeadGrid {
    fn new(result_dims: &[usize], tokens_first: bool) -> Self {
        let [images, second, third, channels] = dims4(result_dims);
        let tokens = if tokens_first { second } else { third };
        let heads_per_image = if tokens_first { third } else { second };
        let heads_across = if tokens_first { heads_per_image } else { 1 };
        Self { heads_per_image, head_count: images * heads_per_image, heads_across, tokens, channels }
    }

    fn head_at(&self, down: usize, across: usize) -> Head {
        let position = down * self.heads_across + across;
        Head { image: position / self.heads_per_image, index: position % self.heads_per_image }
    }

    /// The rows and columns that one task computes.
    ///
    /// Each task packs the keys and values of its heads, so a head is divided only if they are too few to go round.
    fn block_size(&self, cpu: &CpuContext, work: usize) -> [usize; 2] {
        let tasks = cpu.tasks_for(work);
        if self.head_count < cpu.threads() {
            let tasks_per_head = tasks.div_ceil(self.head_count);
            return [self.tokens.div_ceil(tasks_per_head), self.channels];
        }
        // Rounding up must not leave a thread without a task.
        let most_heads = self.head_count / tasks.min(cpu.threads());
        let heads = self.head_count.div_ceil(tasks).min(most_heads);
        if heads <= self.heads_across {
            [self.tokens, heads * self.channels]
        } else {
            [heads / self.heads_across * self.tokens, self.heads_across * self.channels]
        }
    }
}

/// Attention on operands of given extents.
struct ByHead {
    /// Whether the keys and values are read where they lie, and not packed.
    reads_in_place: bool,
    scale: f32,
    queries: View,
    keys: View,
    values: View,
    mask: Option<View>,
    /// How the transposed keys of a head are packed.
    key_packing: Packing,
    value_packing: Packing,
    grid: HeadGrid,
    /// The rows and columns of the grid's matrix that one task computes.
    block: [usize; 2],
}

impl ByHead {
    /// Does what [`Self::attend`] does, a query at a time.
    fn attend_in_place(
        &self,
        cpu: &CpuContext,
        inputs: &[&DenseTensor],
        head: Head,
        tokens: Range<usize>,
        mut out: MatrixMut,
    ) -> Result<()> {
        let isa = cpu.isa();
        let key_count = self.keys.dims[ROWS];
        let keys = self.keys.rows(inputs, head, 0..key_count)?;
        let values = self.values.rows(inputs, head, 0..key_count)?;
        cpu.with_scratch::<f32>(key_count, |scores| {
            for (row, token) in tokens.enumerate() {
                ukernel::dot_rows(isa, keys, self.queries.row(inputs, head, token)?, self.scale, scores);
                if let Some(mask) = self.mask {
                    let sources = [Source::Output, Source::Strided(mask.row(inputs, head, token)?, [0, 1])];
                    ukernel::binary(isa, Arithmetic::Add, sources, key_count, scores);
                }
                ukernel::softmax(isa, None, key_count, scores);
                let out = out.block(row..row + 1, 0..self.grid.channels);
                ukernel::mix_rows(isa, values, scores, out.into_slice());
            }
            Ok(())
        })
    }

    /// Computes the rows `tokens` of one head.
    fn attend(
        &self,
        cpu: &CpuContext,
        inputs: &[&DenseTensor],
        head: Head,
        tokens: Range<usize>,
        mut out: MatrixMut,
    ) -> Result<()> {
        let Self { queries, keys, values, mask, key_packing, value_packing, .. } = self;
        let key_count = keys.dims[ROWS];
        let scratch_len =
            key_packing.storage_len() + value_packing.storage_len() + QUERIES_PER_BAND * key_count;
        cpu.with_scratch::<f32>(scratch_len, |scratch| {
            let (key_panels, rest) = scratch.split_at_mut(key_packing.storage_len());
            let (value_panels, scores) = rest.split_at_mut(value_packing.storage_len());
            key_packing.pack(
                keys.head(inputs, head)?,
                [keys.strides[COLUMNS], keys.strides[ROWS]],
                key_panels,
            );
            // Scaling the keys once is less work than scaling every score.
            ukernel::map(cpu.isa(), Activation::Identity, Some([self.scale, 0.0]), None, key_panels);
            let packed_keys = key_packing.view(key_panels);
            let value_strides = [values.strides[ROWS], values.strides[COLUMNS]];
            let packed_values = value_packing.pack(values.head(inputs, head)?, value_strides, value_panels);

            for first in tokens.clone().step_by(QUERIES_PER_BAND) {
                let band = first..tokens.end.min(first + QUERIES_PER_BAND);
                let scores = &mut scores[..band.len() * key_count];
                let mask_rows = mask.map(|mask| mask.rows(inputs, head, band.clone())).transpose()?;
                let add_mask = EpilogueArgs { residual: mask_rows, ..EpilogueArgs::default() };
                let query_rows = queries.rows(inputs, head, band.clone())?;
                ukernel::gemm(query_rows.into(), packed_keys, &add_mask, MatrixMut::new(scores, key_count));
                ukernel::softmax(cpu.isa(), None, key_count, scores);
                let out =
                    out.block(band.start - tokens.start..band.end - tokens.start, 0..self.grid.channels);
                ukernel::gemm(
                    Matrix::new(scores, key_count).into(),
                    packed_values,
                    &EpilogueArgs::default(),
                    out,
                );
            }
            Ok(())
        })
    }
}

impl Launch for ByHead {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let HeadGrid { heads_across, tokens, channels, .. } = self.grid;
        let out = MatrixMut::new(outputs[0].data_mut()?, heads_across * channels);
        cpu.split_matrix(out, self.block, |rows, columns, mut block| {
            let mut first_row = 0;
            for Segment { index: down, within: own_tokens } in segments(rows, tokens) {
                let end_row = first_row + own_tokens.len();
                for first_column in (0..columns.len()).step_by(channels) {
                    let head = self.grid.head_at(down, (columns.start + first_column) / channels);
                    let out = block.block(first_row..end_row, first_column..first_column + channels);
                    if self.reads_in_place {
                        self.attend_in_place(cpu, inputs, head, own_tokens.clone(), out)?;
                    } else {
                        self.attend(cpu, inputs, head, own_tokens.clone(), out)?;
                    }
                }
                first_row = end_row;
            }
            Ok(())
        })
    }
}
