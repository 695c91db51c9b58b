//! Convolutions that feed each other, as one operator. Only a pass creates it.

use std::ops::Range;

use crate::ops::rules::{floats, one};
use crate::ops::{Conv2d, Conv2dTranspose, Epilogue, Op, PerResult, Shapes, evaluate};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// A channels-last convolution in a [`ConvStack`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Layer {
    Conv(Conv2d),
    Transposed(Conv2dTranspose),
}

impl Layer {
    /// The convolution as an operator of its own.
    pub fn op(&self) -> &dyn Op {
        match self {
            Self::Conv(op) => op,
            Self::Transposed(op) => op,
        }
    }

    /// What it does to its sums.
    pub fn epilogue(&self) -> Epilogue {
        match self {
            Self::Conv(op) => op.epilogue,
            Self::Transposed(op) => op.epilogue,
        }
    }
}

/// Layers that each take the result of the one before. Operands: the image, then the others of each layer in turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvStack(pub Vec<Layer>);

impl ConvStack {
    /// Each layer, with the operands that follow its image.
    pub fn layers(&self) -> impl Iterator<Item = (&Layer, Range<usize>)> {
        self.0.iter().scan(1, |next, layer| {
            let (first, Epilogue { bias, residual, .. }) = (*next, layer.epilogue());
            *next += 1 + usize::from(bias) + usize::from(residual);
            Some((layer, first..*next))
        })
    }

    /// The operands of a layer that has these others.
    pub(crate) fn operands<'a, T>(image: &'a T, others: &[&'a T]) -> smallvec::SmallVec<[&'a T; 4]> {
        [image].into_iter().chain(others.iter().copied()).collect()
    }

    fn results(&self, inputs: &[&Fact]) -> Result<Vec<Fact>> {
        let mut results = Vec::<Fact>::new();
        for (layer, own) in self.layers() {
            let operands = Self::operands(results.last().unwrap_or(inputs[0]), &inputs[own]);
            let result = layer.op().infer(&operands)?.swap_remove(0);
            drop(operands);
            results.push(result);
        }
        Ok(results)
    }
}

impl Op for ConvStack {
    fn name(&self) -> &'static str {
        "conv2d_stack"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(self.results(inputs)?.last().unwrap_or(inputs[0]).with_rank(4, "the image")?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let apply =
            |image, (layer, own): (&Layer, _)| evaluate(layer.op(), &Self::operands(&image, &inputs[own]));
        self.layers().try_fold(inputs[0].clone(), apply)?.cast_into(&mut outputs[0])
    }

    fn layout(&self) -> Option<Layout> {
        Some(Layout::Nhwc)
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        let facts: Vec<_> = inputs.iter().map(|input| Fact::sized(input.dtype(), input.dims())).collect();
        let results = self.results(&Vec::from_iter(&facts)).unwrap_or_default();
        let mut sizes =
            results.iter().map(|result| result.dims().unwrap_or_default().iter().product::<usize>() as f64);
        let each =
            self.layers().map(|(layer, own)| layer.op().multiply_adds(&[inputs[0], inputs[own.start]]));
        sizes.clone().zip(each).map(|(size, each)| size * each).sum::<f64>()
            / sizes.next_back().unwrap_or(1.0)
    }
}
