//! Softmax and the normalisation layers.

use std::sync::Arc;

use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::{floats, one};
use crate::ops::wide::{lines, widened};
use crate::ops::{Op, PerResult, Shapes, along};
use crate::shape::{self, around, product, unify};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// Softmax along an axis, or its logarithm.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Softmax {
    pub axis: i64,
    pub log: bool,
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
        let parts = along(inputs[0], self.axis)?;
        widened::<f64>(inputs, &mut outputs[0], |data, out| {
            let x = data[0];
            for line in lines(parts) {
                let peak = line.clone().map(|i| x[i]).fold(f64::NEG_INFINITY, f64::max);
                // Paddle limits how far below the peak a logarithm can fall.
                let shifted = |i: usize| if self.log && x[i] - peak < -64.0 { -64.0 } else { x[i] - peak };
                let total: f64 = line.clone().map(|i| shifted(i).exp()).sum();
                line.for_each(|i| {
                    out[i] = if self.log { shifted(i) - total.ln() } else { shifted(i).exp() / total }
                });
            }
            Ok(())
        })
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        // Any other axis would no longer be contiguous, or would not become so.
        let axis = crate::shape::channels_last_axis(self.axis)?;
        if axis != 3 {
            return None;
        }
        Some(Arc::new(Self { axis, log: self.log }))
    }
}

/// Normalises over all axes from `axis` on. Operands: the tensor, then the scale and shift that are present.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct LayerNorm {
    pub axis: i64,
    pub epsilon: f32,
    pub scale: bool,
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
        widened::<f64>(inputs, &mut outputs[0], |data, out| {
            for (row, out) in data[0].chunks(len).zip(out.chunks_mut(len)) {
                let mean = row.iter().sum::<f64>() / len as f64;
                let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
                for (i, out) in out.iter_mut().enumerate() {
                    let scale = if self.scale { data[1][i] } else { 1.0 };
                    let shift = if self.shift { data[data.len() - 1][i] } else { 0.0 };
                    *out = (row[i] - mean) / (variance + f64::from(self.epsilon)).sqrt() * scale + shift;
                }
            }
            Ok(())
        })
    }
}

/// Normalises each channel by stored statistics. Operands: the tensor, mean, variance, scale and shift.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct BatchNorm {
    pub epsilon: f32,
    pub layout: Layout,
}

compare_attributes!(BatchNorm: Self { epsilon as bits, layout });

impl BatchNorm {
    /// The factor and the addend of each channel, from the four parameters.
    pub fn coefficients(&self, parameters: &[&DenseTensor]) -> Result<Vec<[f64; 2]>> {
        let wide =
            parameters.iter().map(|parameter| parameter.cast(DType::F64)).collect::<Result<Vec<_>>>()?;
        let (mean, variance) = (wide[0].data::<f64>()?, wide[1].data::<f64>()?);
        let (scale, shift) = (wide[2].data::<f64>()?, wide[3].data::<f64>()?);
        let channel = |c: usize| {
            let factor = scale[c] / (variance[c] + f64::from(self.epsilon)).sqrt();
            [factor, shift[c] - mean[c] * factor]
        };
        Ok((0..mean.len()).map(channel).collect())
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
            channels = unify(
                parameter.with_rank(1, "a parameter")?[0],
                channels,
                "the parameters differ in length",
            )?;
        }
        let mut shape = shape::Shape::from_slice(inputs[0].ranked()?);
        enforce_ge!(shape.len(), 2, InvalidArgument, "the input's rank is too low");
        let axis = self.layout.channel_axis(shape.len());
        shape[axis] = unify(shape[axis], channels, "input channels do not fit the parameters")?;
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let dims = inputs[0].dims();
        let [_, channels, inner] = around(dims, self.layout.channel_axis(dims.len()));
        let coefficients = self.coefficients(&inputs[1..])?;
        widened::<f64>(&inputs[..1], &mut outputs[0], |data, out| {
            for (i, (y, x)) in out.iter_mut().zip(data[0]).enumerate() {
                let [factor, addend] = coefficients[i / inner % channels];
                *y = x * factor + addend;
            }
            Ok(())
        })
    }

    fn layout(&self) -> Option<Layout> {
        Some(self.layout)
    }
}
