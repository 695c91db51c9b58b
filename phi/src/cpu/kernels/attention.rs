//! Attention a head at a time. Heads are read and written where they lie, and scores never leave the cache.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{Activation, EpilogueArgs, Matrix, MatrixMut, Packing};

use super::F32;
use super::dims4;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Attention, Op};
use crate::{DenseTensor, DeviceContext, Result, strided};

register!(ByHead, "heads", F32);

/// The queries whose scores exist at one time.
const QUERIES: usize = 48;

struct ByHead(Attention);

impl Prepare for ByHead {
    type Op = Attention;

    fn prepare(op: &Attention, _: &PrepareContext) -> Result<Self, Decline> {
        let [queries, keys, values] = &op.orders;
        require(
            queries.0[3] == 3 && keys.0[2..].contains(&3) && values.0[2..].contains(&3),
            "no axis is contiguous",
        )?;
        Ok(Self(op.clone()))
    }
}

/// An operand as `[batch, heads, rows, columns]`.
struct View<'a> {
    data: &'a [f32],
    dims: [usize; 4],
    strides: [usize; 4],
}

impl<'a> View<'a> {
    fn new(tensor: &'a DenseTensor) -> Result<Self> {
        let mut dims = [1; 4];
        dims[4 - tensor.dims().len()..].copy_from_slice(tensor.dims());
        let strides = strided::dense(&dims);
        Ok(Self { data: tensor.data()?, dims, strides: [0, 1, 2, 3].map(|axis| strides[axis] as usize) })
    }

    /// Zero along an axis that broadcasts.
    fn step(&self, axis: usize) -> usize {
        if self.dims[axis] == 1 { 0 } else { self.strides[axis] }
    }

    fn head(&self, [image, head]: [usize; 2]) -> &'a [f32] {
        &self.data[image * self.step(0) + head * self.step(1)..]
    }

    fn rows(&self, head: [usize; 2], rows: Range<usize>) -> Matrix<'a> {
        Matrix::strided(&self.head(head)[rows.start * self.step(2)..], rows.len(), self.dims[3], self.step(2))
    }
}

struct Operands<'a> {
    queries: View<'a>,
    keys: View<'a>,
    values: View<'a>,
    mask: Option<View<'a>>,
}

impl ByHead {
    fn operands<'a>(&self, inputs: &[&'a DenseTensor]) -> Result<Operands<'a>> {
        let view = |index: usize| {
            let View { mut data, mut dims, strides } =
                View::new(inputs[if self.0.is_joined { 0 } else { index }])?;
            if self.0.is_joined {
                dims[2] /= 3;
                data = &data[index * dims[2] * dims[3]..];
            }
            let [dims, strides] = [dims, strides].map(|axes| dims4(&self.0.orders[index].permute(&axes)));
            Ok::<_, crate::Error>(View { data, dims, strides })
        };
        let mask = self.0.mask_in(inputs).map(View::new).transpose()?;
        Ok(Operands { queries: view(0)?, keys: view(1)?, values: view(2)?, mask })
    }

    /// Computes the rows `tokens` of one head.
    fn head(
        &self,
        cpu: &CpuContext,
        operands: &Operands,
        head: [usize; 2],
        tokens: Range<usize>,
        mut out: MatrixMut,
    ) -> Result<()> {
        let Operands { queries, keys, values, mask } = operands;
        let isa = cpu.isa();
        let ([_, _, count, depth], channels) = (keys.dims, values.dims[3]);
        let packings = [Packing::for_gemm(isa, depth, count), Packing::for_gemm(isa, count, channels)];
        let lens = packings.map(|packing| packing.storage_len());
        cpu.with_scratch(lens[0] + lens[1] + QUERIES * count, |scratch| {
            let (key_panels, rest) = scratch.split_at_mut(lens[0]);
            let (value_panels, scores) = rest.split_at_mut(lens[1]);
            packings[0].pack(keys.head(head), [keys.strides[3], keys.strides[2]], key_panels);
            ukernel::map(isa, Activation::Identity, Some([self.0.scale, 0.0]), None, key_panels);
            let values =
                packings[1].pack(values.head(head), [values.strides[2], values.strides[3]], value_panels);
            for first in (0..tokens.len()).step_by(QUERIES) {
                let own = first..tokens.len().min(first + QUERIES);
                let (rows, scores) =
                    (tokens.start + own.start..tokens.start + own.end, &mut scores[..own.len() * count]);
                let tail = EpilogueArgs {
                    residual: mask.as_ref().map(|mask| mask.rows(head, rows.clone())),
                    ..EpilogueArgs::default()
                };
                ukernel::gemm(
                    queries.rows(head, rows).into(),
                    packings[0].view(key_panels),
                    &tail,
                    MatrixMut::new(scores, count),
                );
                ukernel::softmax(isa, None, count, scores);
                ukernel::gemm(
                    Matrix::new(scores, count).into(),
                    values,
                    &EpilogueArgs::default(),
                    out.block(own, 0..channels),
                );
            }
            Ok(())
        })
    }
}

impl Kernel for ByHead {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for ByHead {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        if inputs.iter().any(|input| input.numel() == 0) {
            return self.0.reference(inputs, outputs);
        }
        let (cpu, operands, [_, second, third, channels]) =
            (context.cpu(), self.operands(inputs)?, dims4(outputs[0].dims()));
        if operands.mask.as_ref().is_some_and(|mask| mask.dims[3] != operands.keys.dims[2]) {
            return self.0.reference(inputs, outputs);
        }
        // The result is a grid of heads: a row of them for each image, or else one column.
        let (tokens, heads, across) =
            if self.0.tokens_first { (second, third, third) } else { (third, second, 1) };
        let work = self.0.multiply_adds(inputs) as usize + MOVE_COST;
        let (tasks, count) = (
            cpu.tasks_for(outputs[0].numel().saturating_mul(work)),
            outputs[0].numel() / (tokens * channels),
        );
        let block = match count.div_ceil(tasks) {
            _ if count < cpu.threads() => [tokens.div_ceil(tasks.div_ceil(count)), channels],
            share if share <= across => [tokens, share * channels],
            share => [share.div_ceil(across) * tokens, across * channels],
        };
        cpu.split_matrix(
            MatrixMut::new(outputs[0].data_mut()?, across * channels),
            block,
            |rows, columns, mut out| {
                for down in rows.start / tokens..rows.end.div_ceil(tokens) {
                    let (first, end) = (rows.start.max(down * tokens), rows.end.min((down + 1) * tokens));
                    for column in (0..columns.len()).step_by(channels) {
                        let index = down * across + (columns.start + column) / channels;
                        let out = out.block(first - rows.start..end - rows.start, column..column + channels);
                        self.head(
                            cpu,
                            &operands,
                            [index / heads, index % heads],
                            first - down * tokens..end - down * tokens,
                            out,
                        )?;
                    }
                }
                Ok(())
            },
        )
    }
}
