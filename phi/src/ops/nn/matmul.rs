//! Matrix multiplication.

use std::sync::Arc;

use crate::ops::rules::reals;
use crate::ops::wide::{Number, as_numbers};
use crate::ops::{Epilogue, Op, PerResult, Shapes};
use crate::shape::{self, Dim, Dims};
use crate::strided::{self, Walk};
use crate::{DType, DenseTensor, Fact, Result};

/// NumPy's `matmul`: leading axes broadcast, and a vector counts as a row on the left and a column on the
/// right. The channels of the epilogue are the last axis.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MatMul {
    /// Whether each operand has its last two axes swapped. Vectors ignore it.
    pub transpose: [bool; 2],
    #[allow(missing_docs)]
    pub epilogue: Epilogue,
}

/// A batch of products `[rows, depth] x [depth, columns]`.
pub(crate) struct Products {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// The left operand's strides along rows and depth, and the right one's along depth and columns.
    pub strides: [[usize; 2]; 2],
    /// The index of each operand's matrix, for each product.
    pub batch: Walk<2>,
    /// The extents of the result before the epilogue.
    pub dims: Dims,
}

impl MatMul {
    /// An operand's batch axes, its free axis unless it is a vector, and its summed axis.
    fn parts<'a, T: Copy>(&self, operand: usize, dims: &'a [T]) -> Result<(&'a [T], Option<T>, T)> {
        match *dims {
            [] => bail!(InvalidArgument, "operand {operand} of a matrix product has no axes"),
            [depth] => Ok((&[], None, depth)),
            [ref batch @ .., free, depth] if self.depth_is_last(operand) => Ok((batch, Some(free), depth)),
            [ref batch @ .., depth, free] => Ok((batch, Some(free), depth)),
        }
    }

    fn depth_is_last(&self, operand: usize) -> bool {
        self.transpose[operand] == (operand == 1)
    }

    pub(crate) fn products(&self, inputs: &[&DenseTensor]) -> Result<Products> {
        let (left, rows, depth) = self.parts(0, inputs[0].dims())?;
        let (right, columns, _) = self.parts(1, inputs[1].dims())?;
        let known = |dims: &[usize]| dims.iter().copied().map(Some).collect::<shape::Shape>();
        let mut dims: Dims = shape::broadcast(&known(left), &known(right))?.into_iter().flatten().collect();
        let batch =
            Walk::new(&dims, [&strided::broadcast(left, dims.len()), &strided::broadcast(right, dims.len())]);
        dims.extend(rows.into_iter().chain(columns));
        let (rows, columns) = (rows.unwrap_or(1), columns.unwrap_or(1));
        let strides = [
            if self.depth_is_last(0) { [depth, 1] } else { [1, rows] },
            if self.depth_is_last(1) { [1, depth] } else { [columns, 1] },
        ];
        Ok(Products { rows, depth, columns, strides, batch, dims })
    }
}

impl Products {
    fn compute<N: Number>(&self, inputs: &[&[N]], out: &mut [N]) -> Result<()> {
        let Self { rows, depth, columns, strides: [left, right], .. } = *self;
        for (result, [a, b]) in out.chunks_mut(rows * columns).zip(self.batch.offsets(0)) {
            let (a, b) =
                (&inputs[0][a as usize * rows * depth..], &inputs[1][b as usize * depth * columns..]);
            for (index, sum) in result.iter_mut().enumerate() {
                let (i, j) = (index / columns, index % columns);
                for k in 0..depth {
                    *sum = sum.plus(a[i * left[0] + k * left[1]].times(b[k * right[0] + j * right[1]]));
                }
            }
        }
        Ok(())
    }
}

impl Op for MatMul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (left, rows, depth) = self.parts::<Dim>(0, inputs[0].ranked()?)?;
        let (right, columns, expected) = self.parts::<Dim>(1, inputs[1].ranked()?)?;
        shape::unify(depth, expected, "the inner extents of a matrix product differ")?;
        let mut product = shape::broadcast(left, right)?;
        product.extend(rows.into_iter().chain(columns));
        let last = product.len().saturating_sub(1);
        self.epilogue.shapes(product, last, inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let products = self.products(inputs)?;
        let wide = if inputs[0].dtype().is_float() { DType::F64 } else { DType::I64 };
        let mut sums = DenseTensor::zeros(wide, &products.dims)?;
        as_numbers!(&inputs[..2], &mut sums, |inputs, out| products.compute(inputs, out))?;
        self.epilogue.apply(sums, products.dims.len().saturating_sub(1), inputs, &mut outputs[0])
    }

    fn is_heavy(&self) -> bool {
        true
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        self.parts(0, inputs[0].dims()).map_or(0.0, |(_, _, depth)| depth as f64)
    }

    fn epilogue(&self) -> Option<Epilogue> {
        Some(self.epilogue)
    }

    fn with_epilogue(&self, epilogue: Epilogue) -> Option<Arc<dyn Op>> {
        Some(Arc::new(Self { epilogue, ..self.clone() }))
    }
}
