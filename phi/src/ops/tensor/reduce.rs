//! Reductions and scans.

use std::sync::Arc;

use smallvec::smallvec;

use crate::ops::rules::{one, reals};
use crate::ops::wide::{Number, as_numbers, lines, widened};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{self, Dims, PerAxis, Shape, around};
use crate::strided::{self, Walk};
use crate::{DType, DenseTensor, Fact, Result};

/// How elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

/// Reduces over some axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Reduce {
    pub reduction: Reduction,
    /// An empty list means all.
    pub axes: Vec<i64>,
    pub keep_dims: bool,
}

impl Reduce {
    /// Whether each axis is reduced.
    pub(crate) fn reduced(&self, rank: usize) -> Result<PerAxis<bool>> {
        let mut reduced = PerAxis::from_elem(self.axes.is_empty(), rank.max(1));
        for &axis in &self.axes {
            reduced[shape::axis(axis, rank.max(1))?] = true;
        }
        reduced.truncate(rank);
        Ok(reduced)
    }

    fn compute<N: Number>(&self, walk: &Walk<1>, x: &[N], out: &mut [N]) -> Result<()> {
        let (start, combine): (f64, fn(N, N) -> N) = match self.reduction {
            Reduction::Sum | Reduction::Mean => (0.0, N::plus),
            Reduction::Product => (1.0, N::times),
            Reduction::Max => (f64::NEG_INFINITY, N::larger),
            Reduction::Min => (f64::INFINITY, N::smaller),
        };
        out.fill(N::from_f64(start));
        for (&element, [at]) in x.iter().zip(walk.offsets(0)) {
            out[at as usize] = combine(out[at as usize], element);
        }
        if self.reduction == Reduction::Mean {
            let count = N::from_f64((x.len() / out.len()) as f64);
            out.iter_mut().try_for_each(|sum| sum.over(count).map(|mean| *sum = mean))?;
        }
        Ok(())
    }
}

impl Op for Reduce {
    fn name(&self) -> &'static str {
        match self.reduction {
            Reduction::Sum => "sum",
            Reduction::Mean => "mean",
            Reduction::Product => "prod",
            Reduction::Max => "max",
            Reduction::Min => "min",
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let (shape, mut result) = (inputs[0].ranked()?, Shape::new());
        for (&dim, reduced) in shape.iter().zip(self.reduced(shape.len())?) {
            let undefined =
                reduced && dim == Some(0) && matches!(self.reduction, Reduction::Max | Reduction::Min);
            enforce!(!undefined, InvalidArgument, "an empty axis has no {}", self.name());
            result.extend(if reduced { self.keep_dims.then_some(Some(1)) } else { Some(dim) });
        }
        one(result)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let dims = inputs[0].dims();
        let kept: Dims = dims
            .iter()
            .zip(self.reduced(dims.len())?)
            .map(|(&n, reduced)| if reduced { 1 } else { n })
            .collect();
        let walk = Walk::new(dims, [&strided::broadcast(&kept, dims.len())]);
        as_numbers!(inputs, &mut outputs[0], |x, out| self.compute(&walk, x[0], out))
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        if !self.keep_dims {
            return None;
        }
        let axes = self.axes.iter().map(|&axis| crate::shape::channels_last_axis(axis));
        Some(Arc::new(Self { axes: axes.collect::<Option<_>>()?, ..self.clone() }))
    }
}

/// The position of the first largest or smallest element along an axis, as `int64`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct ArgExtreme {
    pub largest: bool,
    pub axis: i64,
    pub keep_dims: bool,
}

impl ArgExtreme {
    fn compute<N: Number>(&self, parts: [usize; 3], x: &[N], out: &mut [i64]) {
        for (line, position) in lines(parts).zip(out) {
            let beats = |a: N, b: N| if self.largest { a > b } else { a < b };
            let best =
                (0..).zip(line).reduce(|best, next| if beats(x[next.1], x[best.1]) { next } else { best });
            *position = best.map_or(0, |best| best.0);
        }
    }
}

impl Op for ArgExtreme {
    fn name(&self) -> &'static str {
        if self.largest { "argmax" } else { "argmin" }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs).map(|_| smallvec![DType::I64])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let reduction = if self.largest { Reduction::Max } else { Reduction::Min };
        Reduce { reduction, axes: vec![self.axis], keep_dims: self.keep_dims }.shapes(inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (x, parts) = (inputs[0], along(inputs[0], self.axis)?);
        if x.dtype().is_float() {
            self.compute::<f64>(parts, x.cast(DType::F64)?.data()?, outputs[0].data_mut()?);
            return Ok(());
        }
        widened::<i64>(inputs, &mut outputs[0], |x, out| {
            self.compute(parts, x[0], out);
            Ok(())
        })
    }
}

/// Running sums along an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct CumSum {
    pub axis: i64,
    /// Whether each sum leaves out its own element.
    pub exclusive: bool,
    pub reverse: bool,
}

impl CumSum {
    fn compute<N: Number>(&self, parts: [usize; 3], x: &[N], out: &mut [N]) -> Result<()> {
        for line in lines(parts) {
            let mut sum = N::from_f64(0.0);
            let step = |i: usize| {
                let before = sum;
                sum = sum.plus(x[i]);
                out[i] = if self.exclusive { before } else { sum };
            };
            if self.reverse { line.rev().for_each(step) } else { line.for_each(step) }
        }
        Ok(())
    }
}

impl Op for CumSum {
    fn name(&self) -> &'static str {
        "cumsum"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let shape = inputs[0].ranked()?;
        shape::axis(self.axis, shape.len().max(1))?;
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let parts = along(inputs[0], self.axis)?;
        as_numbers!(inputs, &mut outputs[0], |x, out| self.compute(parts, x[0], out))
    }
}

/// The number of elements before, along and after an axis. A 0-D tensor counts as a list of one.
pub(crate) fn along(tensor: &DenseTensor, axis: i64) -> Result<[usize; 3]> {
    let dims = if tensor.dims().is_empty() { &[1] } else { tensor.dims() };
    Ok(around(dims, shape::axis(axis, dims.len())?))
}
