//! Softmax and the normalisation layers.

use std::sync::Arc;

use crate::ops::buffer::Buffer;
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::lines::{Line, lines};
use crate::ops::rules::{floats, one};
use crate::ops::wide::{Reals, load, store};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{self, Shape, around, channels_last_axis, product, unify};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// Softmax along an axis, or its logarithm.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    /// The axis whose elements will sum to one. It may count from the end.
    pub axis: i64,
    /// Whether the result is the logarithm.
    pub log: bool,
}

impl Softmax {
    /// Replaces one line of `values` by its softmax.
    fn normalise(&self, line: Line, values: &mut [f64]) {
        let peak = line.offsets().map(|i| values[i]).fold(f64::NEG_INFINITY, f64::max);
        // Paddle limits how far below the peak a logarithm can fall.
        let shifted = |x: f64| if self.log && x - peak < -64.0 { -64.0 } else { x - peak };
        let total: f64 = line.offsets().map(|i| shifted(values[i]).exp()).sum();
        for i in line.offsets() {
            let x = shifted(values[i]);
            values[i] = if self.log { x - total.ln() } else { x.exp() / total };
        }
    }
}

impl Op for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let shape = inputs[0].ranked()?;
        shape::axis(self.axis, shape.len().max(1))?;
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let mut values = load(inputs[0])?;
        for line in lines(inputs[0], self.axis)? {
            self.normalise(line, &mut values);
        }
        store(&mut outputs[0], &values)
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        // It pays only for the channel axis, which becomes contiguous.
        let axis = channels_last_axis(self.axis)?;
        if axis != 3 {
            return None;
        }
        Some(Arc::new(Self { axis, log: self.log }))
    }
}

/// Normalises over all axes from `axis` on. Operands: the tensor, then the scale and shift that are present.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    /// The first axis that is normalised. It may count from the end.
    pub axis: i64,
    /// What is added to the variance.
    pub epsilon: f32,
    /// Whether there is a scale among the operands.
    pub scale: bool,
    /// Whether there is a shift among the operands.
    pub shift: bool,
}

compare_attributes!(LayerNorm: Self { axis, epsilon as bits, scale, shift });

impl Op for LayerNorm {
    fn name(&self) -> &'static str {
        "layer_norm"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let shape = inputs[0].ranked()?;
        let len = product(&shape[shape::axis(self.axis, shape.len())?..])?;
        for parameter in &inputs[1..] {
            unify(len, product(parameter.ranked()?)?, "the normalised axes do not fit the parameters")?;
        }
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let dims = inputs[0].dims();
        let len = dims[shape::axis(self.axis, dims.len())?..].iter().product();
        let scales = Reals::of_optional(if self.scale { inputs.get(1) } else { None })?;
        let shifts = Reals::of_optional(if self.shift { inputs.last() } else { None })?;
        let mut values = load::<f64>(inputs[0])?;
        for row in values.chunks_mut(len) {
            let mean = row.iter().sum::<f64>() / len as f64;
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            let deviation = (variance + f64::from(self.epsilon)).sqrt();
            for (i, x) in row.iter_mut().enumerate() {
                let scale = scales.as_ref().map_or(1.0, |scales| scales[i]);
                let shift = shifts.as_ref().map_or(0.0, |shifts| shifts[i]);
                *x = (*x - mean) / deviation * scale + shift;
            }
        }
        store(&mut outputs[0], &values)
    }
}

/// Normalises each channel by stored statistics. Operands: the tensor, mean, variance, scale and shift.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// What is added to the variance.
    pub epsilon: f32,
    /// Where the channel axis is.
    pub layout: Layout,
}

compare_attributes!(BatchNorm: Self { epsilon as bits, layout });

impl BatchNorm {
    /// The factor and the addend of each channel, from the four parameters.
    pub fn coefficients(&self, parameters: &[&DenseTensor]) -> Result<Vec<[f64; 2]>> {
        let mean = Reals::of(parameters[0])?;
        let variance = Reals::of(parameters[1])?;
        let scale = Reals::of(parameters[2])?;
        let shift = Reals::of(parameters[3])?;
        let channel = |c: usize| {
            let factor = scale[c] / (variance[c] + f64::from(self.epsilon)).sqrt();
            [factor, shift[c] - mean[c] * factor]
        };
        Ok(Buffer::collect((0..mean.len()).map(channel))?.into_vec())
    }
}

impl Op for BatchNorm {
    fn name(&self) -> &'static str {
        "batch_norm"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        // Half-precision models keep their statistics in float32.
        floats(self, &inputs[1..])?;
        floats(self, &inputs[..1])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let mut channels = None;
        for parameter in &inputs[1..] {
            let len = parameter.with_rank(1, "a parameter")?[0];
            channels = unify(len, channels, "the parameters differ in length")?;
        }
        let mut shape = Shape::from_slice(inputs[0].ranked()?);
        enforce_ge!(shape.len(), 2, InvalidArgument, "the input's rank is too low");
        let axis = self.layout.channel_axis(shape.len());
        shape[axis] = unify(shape[axis], channels, "input channels do not fit the parameters")?;
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let dims = inputs[0].dims();
        let [_, channels, inner] = around(dims, self.layout.channel_axis(dims.len()));
        let coefficients = self.coefficients(&inputs[1..])?;
        let mut values = load::<f64>(inputs[0])?;
        for (i, x) in values.iter_mut().enumerate() {
            let [factor, addend] = coefficients[i / inner % channels];
            *x = *x * factor + addend;
        }
        store(&mut outputs[0], &values)
    }

    fn layout(&self) -> Option<Layout> {
        Some(self.layout)
    }
}
