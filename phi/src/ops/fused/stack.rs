//! Convolutions that feed each other, as one operator.

use std::ops::Range;

use smallvec::SmallVec;

use crate::ops::rules::{floats, one};
use crate::ops::{Conv2d, Conv2dTranspose, Epilogue, Op, PerResult, PlanarConv, Quantized, Shapes, evaluate};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// A channels-last convolution in a [`ConvStack`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Layer {
    /// An ordinary convolution.
    Conv(Conv2d),
    /// An ordinary convolution of a quantised model.
    Quantized(Quantized<Conv2d>),
    /// A transposed convolution.
    Transposed(Conv2dTranspose),
    /// A convolution of a channels-first image. Only the first layer can be one.
    Planar(PlanarConv),
}

impl Layer {
    /// The convolution as an operator of its own.
    pub fn op(&self) -> &dyn Op {
        match self {
            Self::Conv(op) => op,
            Self::Quantized(op) => op,
            Self::Transposed(op) => op,
            Self::Planar(op) => op,
        }
    }

    /// Its window and its groups, unless it is transposed.
    pub fn conv(&self) -> Option<&Conv2d> {
        match self {
            Self::Conv(op) | Self::Planar(PlanarConv(op)) => Some(op),
            Self::Quantized(op) => Some(&op.product),
            Self::Transposed(_) => None,
        }
    }

    /// The elementwise steps that the convolution applies to its sums.
    pub fn epilogue(&self) -> Epilogue {
        match self {
            Self::Conv(op) | Self::Planar(PlanarConv(op)) => op.epilogue,
            Self::Quantized(op) => op.product.epilogue,
            Self::Transposed(op) => op.epilogue,
        }
    }
}

/// Layers that each take the result of the one before. Operands: the image, then the others of each layer in turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvStack(pub Vec<Layer>);

impl ConvStack {
    /// Each layer, with the positions of its own operands: its filter, and any bias and residual.
    pub fn layers(&self) -> impl Iterator<Item = (&Layer, Range<usize>)> {
        let mut end = 1;
        self.0.iter().map(move |layer| {
            let start = end;
            let epilogue = layer.epilogue();
            end += 1 + usize::from(epilogue.bias) + usize::from(epilogue.residual);
            (layer, start..end)
        })
    }

    /// All the operands of a layer: its image, and then its own.
    pub(crate) fn operands<'a, T>(image: &'a T, own: &[&'a T]) -> SmallVec<[&'a T; 4]> {
        [image].into_iter().chain(own.iter().copied()).collect()
    }

    /// What is known of each layer's result.
    fn results(&self, inputs: &[&Fact]) -> Result<Vec<Fact>> {
        let mut results = Vec::<Fact>::new();
        for (layer, own) in self.layers() {
            let image = results.last().unwrap_or(inputs[0]);
            let result = layer.op().infer(&Self::operands(image, &inputs[own]))?.swap_remove(0);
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
        for (layer, own) in self.layers() {
            layer.op().dtypes(&[&inputs[..1], &inputs[own]].concat())?;
        }
        floats(self, &inputs[..1])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let results = self.results(inputs)?;
        one(results.last().unwrap_or(inputs[0]).with_rank(4, "the image")?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let mut image = inputs[0].clone();
        for (layer, own) in self.layers() {
            let result = evaluate(layer.op(), &Self::operands(&image, &inputs[own]))?;
            image = result;
        }
        image.cast_into(&mut outputs[0])
    }

    fn layout(&self) -> Option<Layout> {
        Some(Layout::Nhwc)
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        let facts: Vec<_> = inputs.iter().map(|input| Fact::sized(input.dtype(), input.dims())).collect();
        let results = self.results(&Vec::from_iter(&facts)).unwrap_or_default();
        let elements = |result: &Fact| result.dims().unwrap_or_default().iter().product::<usize>() as f64;
        let mut total = 0.0;
        for ((layer, own), result) in self.layers().zip(&results) {
            // A convolution's cost per element depends only on its filter, so any image will do.
            total += elements(result) * layer.op().multiply_adds(&[inputs[0], inputs[own.start]]);
        }
        total / results.last().map_or(1.0, elements)
    }
}
