//! What matmul and the convolutions share: the epilogue, and the division of a product.

use ukernel::{EpilogueArgs, Matrix, MatrixMut, Packing};

use super::vector_form;
use super::weights::Weights;
use crate::cpu::{CpuContext, MOVE_COST};
use crate::kernel::Decline;
use crate::ops::Epilogue;
use crate::{DType, DenseTensor, Result};

/// The elements of the left operand that one task works on: a part of the second-level cache.
const BLOCK: usize = 96 << 10;
/// Each block of rows reads all the weights, so it should not have few rows.
const MIN_BLOCK_ROWS: usize = 192;

/// Skipping zeros needs several panels at once.
const MIN_BLOCK_PANELS: usize = 6;

/// An epilogue that the micro-kernels can carry out.
pub(super) struct PreparedEpilogue {
    epilogue: Epilogue,
    tail: EpilogueArgs<'static>,
}

impl PreparedEpilogue {
    pub fn new(epilogue: Epilogue) -> Result<Self, Decline> {
        let activation =
            epilogue.activation.map(|op| vector_form(op).ok_or("the activation has no vector form"));
        let activation = activation.transpose()?.unwrap_or_default();
        let affine = epilogue.affine.map(|affine| [affine.scale as f32, affine.bias as f32]);
        Ok(Self { epilogue, tail: EpilogueArgs { activation, affine, ..EpilogueArgs::default() } })
    }

    /// All but the residual. `bias` is the operand after the weights, if there is one.
    pub fn tail<'a>(&self, bias: Option<&&'a DenseTensor>) -> Result<EpilogueArgs<'a>> {
        Ok(EpilogueArgs {
            bias: bias.filter(|_| self.epilogue.bias).map(|bias| bias.data()).transpose()?,
            ..self.tail
        })
    }

    /// Has `multiply` compute a product of extents `dims`, channels last, and finishes it into `out`.
    pub fn around(
        &self,
        inputs: &[&DenseTensor],
        dims: &[usize],
        out: &mut DenseTensor,
        multiply: impl FnOnce(&EpilogueArgs, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let residual = self.epilogue.residual_in(inputs);
        if residual.is_some_and(|residual| residual.dims() != dims) {
            // A residual that broadcasts is too rare for a path in the micro-kernels.
            let mut product = DenseTensor::zeros(DType::F32, dims)?;
            multiply(&EpilogueArgs::default(), product.data_mut()?)?;
            return self.epilogue.apply(product, dims.len() - 1, inputs, out);
        }
        let residual =
            residual.map(DenseTensor::data).transpose()?.map(|data| Matrix::new(data, dims[dims.len() - 1]));
        multiply(&EpilogueArgs { residual, ..self.tail(inputs.get(2))? }, out.data_mut()?)
    }
}

/// Lends the bias of a product whose `columns` are the channels of several pixels.
pub(super) fn with_repeated_bias(
    cpu: &CpuContext,
    bias: Option<&[f32]>,
    columns: usize,
    work: impl FnOnce(Option<&[f32]>) -> Result<()>,
) -> Result<()> {
    let Some(bias) = bias else { return work(None) };
    cpu.with_scratch(columns, |repeated| {
        repeated.chunks_exact_mut(bias.len()).for_each(|pixel| pixel.copy_from_slice(bias));
        work(Some(repeated))
    })
}

/// The rows of a product, which come in lines that are not divided.
pub(super) struct Lines {
    pub count: usize,
    pub rows_per_line: usize,
    /// The elements of the left operand that each further line brings in.
    pub footprint: usize,
}

/// The rows and columns of one task. Threads share out the rows, which keeps them in one cache from layer to
/// layer, unless there are too few to repay reading all of larger weights.
pub(super) fn block_size(cpu: &CpuContext, lines: &Lines, packing: &Packing) -> [usize; 2] {
    let [depth, columns] = packing.size();
    let rows = lines.count * lines.rows_per_line;
    let tasks = cpu.tasks_for((rows * columns).saturating_mul(depth + MOVE_COST));
    let cached_lines = (BLOCK / lines.footprint).max(MIN_BLOCK_ROWS.div_ceil(lines.rows_per_line));
    let mut down = lines.count.div_ceil(cached_lines);
    let (panels, mut across) = (columns.div_ceil(packing.panel_width()), 1);
    let has_larger_weights = depth * columns > lines.count * lines.footprint;
    let rounds = rows / (MIN_BLOCK_ROWS / 2 * cpu.threads());
    if down < tasks && has_larger_weights && rounds == 0 && panels >= cpu.threads() {
        across =
            tasks.div_ceil(down).min((panels / (MIN_BLOCK_PANELS * cpu.threads())).max(1) * cpu.threads());
    } else if tasks > 1 {
        let tasks = if has_larger_weights { tasks.min(rounds * cpu.threads()) } else { tasks };
        down = down.max(tasks).next_multiple_of(cpu.threads());
    }
    [lines.count.div_ceil(down) * lines.rows_per_line, panels.div_ceil(across) * packing.panel_width()]
}

/// `out = tail(x * weights)`, on all threads.
pub(super) fn multiply(
    cpu: &CpuContext,
    x: Matrix,
    weights: &Weights,
    tail: &EpilogueArgs,
    out: MatrixMut,
) -> Result<()> {
    let ([depth, _], packed) = (weights.packing.size(), weights.packed(0)?);
    let lines = Lines { count: out.size()[0], rows_per_line: 1, footprint: depth };
    cpu.split_matrix(out, block_size(cpu, &lines, &weights.packing), |rows, columns, out| {
        let tail = tail.block(rows.clone(), columns.clone());
        ukernel::gemm(x.block(rows, 0..depth).into(), packed.columns(columns), &tail, out);
        Ok(())
    })
}
