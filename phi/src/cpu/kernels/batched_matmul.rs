//! Matrix products between computed tensors.
//!
//! The right operand must be packed in every call. Each task packs one piece of it at a time, so that its scratch
//! stays in the cache and does not grow with the operands.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{EpilogueArgs, Matrix, MatrixMut, Packed, Packing};

use super::F32;
use super::division::{Axis, Block, Division, Parts, pieces};
use crate::cpu::{CpuContext, Isa, MOVE_COST};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{Epilogue, MatMul, Products};
use crate::{DenseTensor, DeviceContext, Result};

register!(Batched, "batched", F32);

/// The elements of the right operand that a task packs at a time: a part of the second-level cache.
const PIECE_LEN: usize = 128 << 10;
/// The most rows in such a piece. Deeper products add up several, which leaves the order of their terms as it is.
const MAX_PIECE_DEPTH: usize = 1024;
/// The rows of a transposed left operand that a task copies at a time.
const TRANSPOSED_ROWS: usize = 48;

struct Batched(MatMul);

impl Prepare for Batched {
    type Op = MatMul;

    fn supports(op: &MatMul, _: &PrepareContext) -> Result<(), Decline> {
        require(op.epilogue == Epilogue::default(), "it has an epilogue")
    }

    fn prepare(op: &MatMul, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Batched {
    fn specialise(self: Arc<Self>, context: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        let cpu = context.device.cpu();
        let products = self.0.products(context.inputs)?;
        let Products { rows, depth, columns, .. } = products;
        if depth == 0 {
            return Ok(Arc::new(EmptySums));
        }
        let piece_depth = depth.div_ceil(depth.div_ceil(MAX_PIECE_DEPTH));
        let panel_width = Packing::for_gemm(cpu.isa(), piece_depth, columns).panel_width();
        let piece_panels = (PIECE_LEN / (piece_depth * panel_width)).clamp(1, columns.div_ceil(panel_width));

        let elements = context.outputs[0].numel();
        let matrices = elements / (rows * columns);
        let tasks = cpu.tasks_for(elements.saturating_mul(depth + MOVE_COST));
        // Tasks that share columns each pack them, so a wide result is cut between its columns.
        let parts = if matrices < tasks && rows < columns && columns.div_ceil(panel_width) * matrices >= tasks
        {
            Parts { down: matrices, across: tasks.div_ceil(matrices) }
        } else {
            Parts { down: tasks, across: 1 }
        };
        let row_axis = Axis { sections: matrices, section_len: rows, unit_len: 1 };
        let column_axis = Axis { sections: 1, section_len: columns, unit_len: panel_width };
        Ok(Arc::new(BatchedLaunch {
            products,
            piece_depth,
            piece_columns: piece_panels * panel_width,
            division: Division::new(cpu, row_axis, column_axis, parts),
        }))
    }
}

/// Products of no depth, whose results are all zero.
struct EmptySums;

impl Launch for EmptySums {
    fn run(&self, _: &DeviceContext, _: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        outputs[0].data_mut::<f32>()?.fill(0.0);
        Ok(())
    }
}

/// A [`Batched`] for operands of one size.
struct BatchedLaunch {
    products: Products,
    /// The most rows in a piece of the right operand.
    piece_depth: usize,
    /// The most columns in a piece of the right operand. They are whole panels.
    piece_columns: usize,
    division: Division,
}

impl Launch for BatchedLaunch {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let cpu = context.cpu();
        let left = inputs[0].data()?;
        let right = inputs[1].data()?;
        let out = MatrixMut::new(outputs[0].data_mut()?, self.products.columns);
        self.division.run(cpu, out, |block, out| self.multiply_block(cpu, left, right, block, out))
    }
}

impl BatchedLaunch {
    /// Whether the left matrices are stored column by column, which the micro-kernel cannot read.
    fn is_left_transposed(&self) -> bool {
        let [[_, left_depth_stride], _] = self.products.strides;
        left_depth_stride != 1
    }

    /// Computes a block of one product. `left` and `right` hold the matrices of all products.
    fn multiply_block(
        &self,
        cpu: &CpuContext,
        left: &[f32],
        right: &[f32],
        block: Block,
        mut out: MatrixMut,
    ) -> Result<()> {
        let Products { rows, depth, columns, strides: [_, right_strides], .. } = self.products;
        let [depth_stride, column_stride] = right_strides;
        let [left_index, right_index] = self.products.batch.at(block.rows.section);
        let left = &left[left_index as usize * rows * depth..][..rows * depth];
        let right = &right[right_index as usize * depth * columns..][..depth * columns];

        let own_rows = block.rows.local;
        let own_columns = block.columns.local;
        let packed_len = self.piece_depth * self.piece_columns;
        let copy_len = if self.is_left_transposed() { TRANSPOSED_ROWS * self.piece_depth } else { 0 };
        cpu.with_scratch(packed_len + copy_len, |scratch| {
            let (panels, copy) = scratch.split_at_mut(packed_len);
            for piece_columns in pieces(0..own_columns.len(), self.piece_columns) {
                let first_column = own_columns.start + piece_columns.start;
                for terms in pieces(0..depth, self.piece_depth) {
                    let source = &right[terms.start * depth_stride + first_column * column_stride..];
                    let packing = Packing::for_gemm(cpu.isa(), terms.len(), piece_columns.len());
                    let piece = Piece { packed: packing.pack(source, right_strides, panels), terms };
                    let out = out.block(0..own_rows.len(), piece_columns.clone());
                    self.multiply_piece(cpu.isa(), left, own_rows.clone(), &piece, copy, out);
                }
            }
            Ok(())
        })
    }

    /// Multiplies some rows of a left matrix by a piece. `copy` is scratch for the rows of a transposed one.
    fn multiply_piece(
        &self,
        isa: Isa,
        left: &[f32],
        rows: Range<usize>,
        piece: &Piece,
        copy: &mut [f32],
        mut out: MatrixMut,
    ) {
        if !self.is_left_transposed() {
            piece.multiply(Matrix::new(left, self.products.depth).block(rows, piece.terms.clone()), out);
            return;
        }
        let columns = out.columns();
        let depth = piece.terms.len();
        let stored = Matrix::new(left, self.products.rows).block(piece.terms.clone(), rows.clone());
        for part in pieces(0..rows.len(), TRANSPOSED_ROWS) {
            let copy = &mut copy[..part.len() * depth];
            ukernel::transpose(isa, stored.block(0..depth, part.clone()), MatrixMut::new(copy, depth));
            piece.multiply(Matrix::new(copy, depth), out.block(part, 0..columns));
        }
    }
}

/// A packed block of a right matrix.
struct Piece<'a> {
    packed: Packed<'a>,
    /// Its rows, which are the terms that it adds to each sum.
    terms: Range<usize>,
}

impl Piece<'_> {
    /// Starts the sums in `out` if these are their first terms, and else adds to them.
    fn multiply(&self, left: Matrix, out: MatrixMut) {
        if self.terms.start == 0 {
            ukernel::gemm(left.into(), self.packed, &EpilogueArgs::default(), out);
        } else {
            ukernel::gemm_accumulate(left.into(), self.packed, out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::{Op, Transpose, evaluate};
    use crate::scope::Budget;

    /// A matrix whose sums round differently in another order.
    fn matrix(rows: usize, columns: usize) -> DenseTensor {
        let elements: Vec<_> = (0..rows * columns).map(|index| (index as f32).sin()).collect();
        DenseTensor::from_slice(&[rows, columns], &elements).unwrap()
    }

    /// Runs the kernel with no more than `scratch_bytes` of memory beside its operands and its result.
    fn multiply(cpu: CpuContext, op: MatMul, inputs: &[&DenseTensor], scratch_bytes: usize) -> DenseTensor {
        let mut outputs = (&op as &dyn Op).allocate_results(inputs).unwrap();
        let device = DeviceContext::host(cpu);
        let context = SpecialiseContext { inputs, outputs: &outputs, device: &device };
        let launch = Arc::new(Batched(op)).specialise(&context).unwrap();
        Budget::apply(Some(&Budget::new(scratch_bytes)), || launch.run(&device, inputs, &mut outputs))
            .unwrap();
        outputs.remove(0)
    }

    /// The product from one call of the micro-kernel, with the whole right matrix packed.
    fn multiply_in_one_piece(isa: Isa, left: &DenseTensor, right: &DenseTensor) -> Vec<f32> {
        let depth = right.dims()[0];
        let columns = right.dims()[1];
        let packing = Packing::for_gemm(isa, depth, columns);
        let mut storage = vec![0.0; packing.storage_len()];
        let packed = packing.pack(right.data().unwrap(), [columns, 1], &mut storage);
        let mut out = vec![0.0; left.dims()[0] * columns];
        let left = Matrix::new(left.data().unwrap(), depth);
        ukernel::gemm(left.into(), packed, &EpilogueArgs::default(), MatrixMut::new(&mut out, columns));
        out
    }

    #[test]
    fn pieces_give_the_bits_of_a_whole_product() {
        let operands =
            [matrix(TRANSPOSED_ROWS + 5, 2 * MAX_PIECE_DEPTH + 3), matrix(2 * MAX_PIECE_DEPTH + 3, 203)];
        let transposed =
            operands.each_ref().map(|operand| evaluate(&Transpose(vec![1, 0]), &[operand]).unwrap());
        for isa in Isa::available() {
            let want = multiply_in_one_piece(isa, &operands[0], &operands[1]);
            for transpose in [[false, false], [false, true], [true, false], [true, true]] {
                let stored = [0, 1].map(|i| if transpose[i] { &transposed[i] } else { &operands[i] });
                for threads in [1, 2, 16] {
                    let op = MatMul { transpose, ..MatMul::default() };
                    let got = multiply(CpuContext::new(isa, threads), op, &stored, 64 << 20);
                    assert!(
                        got.data::<f32>().unwrap() == want,
                        "{transpose:?} on {threads} threads of {isa}"
                    );
                }
            }
        }
    }

    #[test]
    fn scratch_does_not_grow_with_a_wide_or_deep_operand() {
        const THREADS: usize = 4;
        for [depth, columns] in [[64, 1 << 15], [1 << 17, 16]] {
            let cpu = CpuContext::new(Isa::available()[0], THREADS);
            // The right matrix has 8 MiB, and each thread gets one.
            multiply(cpu, MatMul::default(), &[&matrix(4, depth), &matrix(depth, columns)], THREADS << 20);
        }
    }
}
