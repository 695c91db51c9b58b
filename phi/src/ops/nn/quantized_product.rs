//! Convolutions and matrix products of 8-bit integers.

use std::fmt;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::ops::identity::{bits, compare_attributes};
use crate::ops::{ChannelRuns, Conv2d, Epilogue, MatMul, Op, PerResult, Rounding, Shapes, Unary, evaluate};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// A product that has a [`Quantized`] form.
pub trait Product: Op + Clone + Eq + std::hash::Hash {
    /// The name of that form.
    const QUANTIZED_NAME: &str;
}

impl Product for Conv2d {
    const QUANTIZED_NAME: &str = "quantized_conv2d";
}

impl Product for MatMul {
    const QUANTIZED_NAME: &str = "quantized_matmul";
}

/// A product that rounds its `float32` input to whole steps, multiplies those by `int8` weights, and scales the sums
/// of each channel. Its epilogue follows, in `float32`. The operands are those of the plain product.
///
/// It is an operator of its own, so that no kernel or rewrite of the plain product can overlook the rounding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantized<P> {
    /// The geometry and the epilogue.
    pub product: P,
    /// How it gets to integers and back.
    pub quantization: Quantization,
}

/// What a [`Quantized`] product does before and after it multiplies.
#[derive(Clone)]
pub struct Quantization {
    /// How the input is rounded.
    pub rounding: Rounding,
    /// For each channel of the result, what a sum of 1 stands for.
    pub scales: Vec<f32>,
}

compare_attributes!(Quantization: Self { rounding, scales as bits });

/// Leaves out the scales, which are weights in all but name.
impl fmt::Debug for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rounding.fmt(f)
    }
}

impl<P: Product> Quantized<P> {
    /// The `float32` weights by which the plain product gives the same result from the rounded input.
    pub(crate) fn scaled_weights(&self, steps: &DenseTensor) -> Result<DenseTensor> {
        let Some(ChannelRuns { run_len, .. }) = self.product.channel_runs(steps.dims()) else {
            bail!(InvalidArgument, "the weights of {} are not by channel", self.name())
        };
        let mut weights = steps.cast(DType::F32)?;
        let runs = weights.data_mut::<f32>()?.chunks_mut(run_len.max(1));
        for (run, scale) in runs.zip(self.quantization.scales.iter().cycle()) {
            for weight in run {
                *weight *= scale;
            }
        }
        Ok(weights)
    }

    /// The same quantisation around another form of the product.
    fn around(&self, product: Arc<dyn Op>) -> Option<Arc<dyn Op>> {
        let product = product.downcast::<P>()?.clone();
        Some(Arc::new(Self { product, quantization: self.quantization.clone() }))
    }
}

impl<P: Product> Op for Quantized<P> {
    fn name(&self) -> &'static str {
        P::QUANTIZED_NAME
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        for (operand, &dtype) in inputs.iter().enumerate() {
            let expected = if operand == 1 { DType::I8 } else { DType::F32 };
            enforce_eq!(dtype, expected, InvalidArgument, "operand {operand} has the wrong type");
        }
        Ok(smallvec![DType::F32])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        self.product.shapes(inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let steps =
            evaluate(&Unary::Quantize { rounding: self.quantization.rounding, step: 1.0 }, &inputs[..1])?;
        let weights = self.scaled_weights(inputs[1])?;
        let mut operands: SmallVec<[&DenseTensor; 4]> = smallvec![&steps, &weights];
        operands.extend_from_slice(&inputs[2..]);
        self.product.reference(&operands, outputs)
    }

    fn layout(&self) -> Option<Layout> {
        self.product.layout()
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        self.around(self.product.to_channels_last()?)
    }

    fn epilogue(&self) -> Option<Epilogue> {
        self.product.epilogue()
    }

    fn with_epilogue(&self, epilogue: Epilogue) -> Option<Arc<dyn Op>> {
        self.around(self.product.with_epilogue(epilogue)?)
    }

    fn with_scaled_sums(&self, factors: &[f32]) -> Option<Arc<dyn Op>> {
        let mut scaled = self.clone();
        for (scale, factor) in scaled.quantization.scales.iter_mut().zip(factors) {
            *scale *= factor;
        }
        Some(Arc::new(scaled))
    }

    fn channel_runs(&self, weights: &[usize]) -> Option<ChannelRuns> {
        self.product.channel_runs(weights)
    }

    fn is_heavy(&self) -> bool {
        true
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        self.product.multiply_adds(inputs)
    }
}
