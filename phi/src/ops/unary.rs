//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::sync::Arc;

use super::wide::{Number, as_numbers, widened};
use super::{Function, Op, PerResult, Shapes, floats, one, reals};
use crate::{DType, DenseTensor, Fact, Result};

/// A function applied to each element of a floating-point tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Unary {
    Relu,
    Clip {
        min: f32,
        max: f32,
    },
    LeakyRelu {
        slope: f32,
    },
    /// `clamp(slope * x + offset, 0, 1)`. One model can use several slopes, so never assume 1/6.
    HardSigmoid {
        slope: f32,
        offset: f32,
    },
    HardSwish,
    Sigmoid,
    Swish,
    Tanh,
    Gelu,
    /// GELU by its tanh approximation.
    GeluTanh,
    Exp,
    Log,
    Abs,
    Sqrt,
    Rsqrt,
    /// One that has no tuned form.
    Other(Function),
}

impl Unary {
    /// The function itself.
    pub fn eval(self, x: f64) -> f64 {
        let clamp = |x: f64, min: f64, max: f64| x.larger(min).smaller(max);
        match self {
            Self::Relu => x.larger(0.0),
            Self::Clip { min, max } => clamp(x, min.into(), max.into()),
            Self::LeakyRelu { slope } if x < 0.0 => f64::from(slope) * x,
            Self::LeakyRelu { .. } => x,
            Self::HardSigmoid { slope, offset } => clamp(f64::from(slope) * x + f64::from(offset), 0.0, 1.0),
            Self::HardSwish => x * clamp(x + 3.0, 0.0, 6.0) / 6.0,
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Swish => x / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => {
                0.5 * x * (1.0 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044_715 * x.powi(3))).tanh())
            }
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Abs => x.abs(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => x.sqrt().recip(),
            Self::Other(function) => function.eval(x),
        }
    }

    /// Whether the tuned kernels have it, so that it can join an [`Epilogue`](super::Epilogue).
    pub fn is_fusable(self) -> bool {
        crate::cpu::kernels::vector_form(self).is_some()
    }
}

impl Op for Unary {
    fn name(&self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::Clip { .. } => "clip",
            Self::LeakyRelu { .. } => "leaky_relu",
            Self::HardSigmoid { .. } => "hardsigmoid",
            Self::HardSwish => "hardswish",
            Self::Sigmoid => "sigmoid",
            Self::Swish => "swish",
            Self::Tanh => "tanh",
            Self::Gelu | Self::GeluTanh => "gelu",
            Self::Exp => "exp",
            Self::Log => "log",
            Self::Abs => "abs",
            Self::Sqrt => "sqrt",
            Self::Rsqrt => "rsqrt",
            Self::Other(function) => function.name(),
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        widened(inputs, &mut outputs[0], |inputs, out| {
            out.iter_mut().zip(inputs[0]).for_each(|(y, &x)| *y = self.eval(x));
            Ok(())
        })
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(*self))
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// `scale * x + bias`. For integer tensors both numbers lose their fractions first, as in Paddle.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Scale {
    pub scale: f64,
    pub bias: f64,
}

impl Scale {
    /// The one that changes nothing.
    pub const IDENTITY: Self = Self { scale: 1.0, bias: 0.0 };

    /// This one, then `next`.
    pub fn then(self, next: Self) -> Self {
        Self { scale: self.scale * next.scale, bias: self.bias * next.scale + next.bias }
    }

    fn compute<N: Number>(self, x: &[N], out: &mut [N]) -> Result<()> {
        out.iter_mut()
            .zip(x)
            .for_each(|(y, x)| *y = x.times(N::from_f64(self.scale)).plus(N::from_f64(self.bias)));
        Ok(())
    }
}

impl Op for Scale {
    fn name(&self) -> &'static str {
        "scale"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        as_numbers!(inputs, &mut outputs[0], |x, out| self.compute(x[0], out))
    }

    fn to_channels_last(&self) -> Option<Arc<dyn Op>> {
        Some(Arc::new(*self))
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
