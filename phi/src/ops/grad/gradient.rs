//! The gradients that other operators cannot express. Each takes the forward operands that it needs, and then
//! the gradient of the forward result.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use smallvec::smallvec;

use crate::ops::nn::conv::for_each_tap;
use crate::ops::nn::window::Pixels;
use crate::ops::rules::{floats, one};
use crate::ops::wide::{lines, widened};
use crate::ops::{
    Conv2d, Conv2dTranspose, Embedding, Op, PerResult, Pool2d, Pooling, Role, Shapes, Unary, along,
};
use crate::shape::{self, Shape, unify};
use crate::strided::{self, Walk};
use crate::{DType, DenseTensor, Fact, Result, Scalar};

/// Checks a gradient against the result that it belongs to.
fn fit(gradient: &Fact, result: &[shape::Dim]) -> Result<()> {
    let found = gradient.with_rank(result.len(), "the gradient")?;
    found
        .into_iter()
        .zip(result)
        .try_for_each(|(found, &dim)| unify(found, dim, "the gradient does not fit the result").map(drop))
}

/// The derivative of a function at its operand, or for those that [need](Self::takes_result) it, at its result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Derivative(pub Unary);

impl Derivative {
    /// Whether Paddle keeps the function's result for the backward pass, instead of its operand.
    pub fn takes_result(&self) -> bool {
        use Unary::*;
        matches!(self.0, Relu | Clip { .. } | HardSigmoid { .. } | Sigmoid | Tanh | Exp | Sqrt | Rsqrt)
    }

    fn at(&self, v: f64) -> f64 {
        let within = |low: f64, high: f64| f64::from(low < v && v < high);
        match self.0 {
            Unary::Relu => f64::from(v > 0.0),
            Unary::Clip { min, max } => within(min.into(), max.into()),
            Unary::HardSigmoid { slope, .. } => within(0.0, 1.0) * f64::from(slope),
            Unary::Sigmoid => v * (1.0 - v),
            Unary::Tanh => 1.0 - v * v,
            Unary::Exp => v,
            Unary::Sqrt => 0.5 / v,
            Unary::Rsqrt => -0.5 * v.powi(3),
            Unary::LeakyRelu { slope } => {
                if v > 0.0 {
                    1.0
                } else {
                    slope.into()
                }
            }
            Unary::HardSwish => within(-3.0, 3.0) * (v / 3.0 + 0.5) + f64::from(v >= 3.0),
            Unary::Swish => Unary::Sigmoid.eval(v) * (1.0 + v * Unary::Sigmoid.eval(-v)),
            Unary::Gelu => {
                0.5 * (libm::erfc(-v * FRAC_1_SQRT_2)
                    + v * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (-0.5 * v * v).exp())
            }
            Unary::GeluTanh => {
                let (scale, cubic) = (FRAC_2_SQRT_PI * FRAC_1_SQRT_2, 0.044_715);
                let bend = (scale * (v + cubic * v.powi(3))).tanh();
                0.5 * (1.0 + bend + v * (1.0 - bend * bend) * scale * (1.0 + 3.0 * cubic * v * v))
            }
            Unary::Log => v.recip(),
            // No import asks for these.
            Unary::Other(_) => f64::NAN,
            Unary::Abs => f64::from(v > 0.0) - f64::from(v < 0.0),
        }
    }
}

impl Op for Derivative {
    fn name(&self) -> &'static str {
        "derivative"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        widened(inputs, &mut outputs[0], |inputs, out| {
            out.iter_mut().zip(inputs[0]).for_each(|(slope, &value)| *slope = self.at(value));
            Ok(())
        })
    }
}

/// Sums its first operand over the axes along which its second would be broadcast to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SumTo;

impl Op for SumTo {
    fn name(&self) -> &'static str {
        "sum_to"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        fit(inputs[0], &shape::broadcast(inputs[0].ranked()?, inputs[1].ranked()?)?)?;
        one(inputs[1].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let dims = inputs[0].dims();
        let walk = Walk::new(dims, [&strided::broadcast(inputs[1].dims(), dims.len())]);
        widened::<f64>(&inputs[..1], &mut outputs[0], |terms, out| {
            terms[0].iter().zip(walk.offsets(0)).for_each(|(term, [at])| out[at as usize] += term);
            Ok(())
        })
    }

    fn role(&self, operand: usize) -> Role {
        if operand == 0 { Role::Data } else { Role::Shape }
    }
}

/// The gradient of an image or of a filter. Operands: the image, the filter and the result's gradient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct ConvGrad {
    pub forward: Convolution,
    /// 0 for the image, and 1 for the filter.
    pub operand: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Convolution {
    Direct(Conv2d),
    Transposed(Conv2dTranspose),
}

impl Op for ConvGrad {
    fn name(&self) -> &'static str {
        "conv2d_grad"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let result = match &self.forward {
            Convolution::Direct(op) => op.shapes(&inputs[..2])?,
            Convolution::Transposed(op) => op.shapes(&inputs[..2])?,
        };
        fit(inputs[2], &result[0])?;
        one(inputs[self.operand].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let ((sweeps, _), groups, layout, is_direct) = match &self.forward {
            Convolution::Direct(op) => (op.geometry(inputs)?, op.groups, op.layout, true),
            Convolution::Transposed(op) => (op.geometry(inputs)?, op.groups, op.layout, false),
        };
        let [image, result] = [0, 2].map(|operand| Pixels::new(layout, inputs[operand].dims()));
        let (positions, pixels) = if is_direct { (result, image) } else { (image, result) };
        widened::<f64>(inputs, &mut outputs[0], |data, out| {
            for_each_tap(&sweeps, groups, positions, inputs[1].dims(), pixels, |position, weight, pixel| {
                let (x, y) = if is_direct { (pixel, position) } else { (position, pixel) };
                let (own, other) =
                    if self.operand == 0 { (x, data[1][weight]) } else { (weight, data[0][x]) };
                out[own] += other * data[2][y];
            })
        })
    }
}

/// Of equal maxima, the first takes the gradient, as in Paddle.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolGrad(pub Pool2d);

impl Op for PoolGrad {
    fn name(&self) -> &'static str {
        "pool2d_grad"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        fit(inputs[1], &self.0.shapes(&inputs[..1])?[0])?;
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (regions, [image, result]) =
            (self.0.regions(inputs[0])?, [0, 1].map(|i| Pixels::new(self.0.layout, inputs[i].dims())));
        widened::<f64>(inputs, &mut outputs[0], |data, out| {
            for index @ [n, c, y, x] in result.indices() {
                let (rows, columns) = (regions[0].span(y), regions[1].span(x));
                let share = data[1][result.at(index)] / self.0.divisor(&rows, &columns) as f64;
                let pixels = rows.0.flat_map(|y| columns.0.clone().map(move |x| image.at([n, c, y, x])));
                if self.0.pooling == Pooling::Max {
                    let peak =
                        pixels.reduce(|best, next| if data[0][next] > data[0][best] { next } else { best });
                    peak.into_iter().for_each(|pixel| out[pixel] += share);
                } else {
                    pixels.for_each(|pixel| out[pixel] += share);
                }
            }
            Ok(())
        })
    }
}

/// Operands: the table, of which only the shape is read, the indices and the result's gradient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EmbeddingGrad(pub Embedding);

impl Op for EmbeddingGrad {
    fn name(&self) -> &'static str {
        "embedding_grad"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        self.0.dtypes(inputs).and(floats(&SumTo, &inputs[2..]))
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        fit(inputs[2], &self.0.shapes(inputs)?[0])?;
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (rows, width) = (inputs[0].dims()[0], inputs[0].dims()[1]);
        widened::<f64>(&inputs[2..], &mut outputs[0], |data, out| {
            for (index, terms) in inputs[1].scalars()?.zip(data[0].chunks(width)) {
                if let Some(row) = self.0.row(index.to_i64(), rows)? {
                    out[row * width..].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                }
            }
            Ok(())
        })
    }

    fn role(&self, operand: usize) -> Role {
        if operand == 0 { Role::Shape } else { Role::Data }
    }
}

/// Labels as distributions over classes. Operands: the scores, of which only the type and shape are read,
/// and a label for each line along `axis`. The label `ignored` gives zeros.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Targets {
    pub axis: i64,
    pub ignored: i64,
}

impl Op for Targets {
    fn name(&self) -> &'static str {
        "one_hot"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        enforce!(inputs[1].is_integer(), InvalidArgument, "the labels are {}, not integers", inputs[1]);
        Ok(smallvec![inputs[0]])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let mut labels = Shape::from_slice(inputs[0].ranked()?);
        labels.remove(shape::axis(self.axis, labels.len())?);
        unify(
            shape::product(inputs[1].ranked()?)?,
            shape::product(&labels)?,
            "there is not one label for each line of scores",
        )?;
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let parts @ [_, classes, _] = along(inputs[0], self.axis)?;
        widened::<f64>(&[], &mut outputs[0], |_, out| {
            for (mut line, label) in lines(parts)
                .zip(inputs[1].scalars()?.map(Scalar::to_i64))
                .filter(|pair| pair.1 != self.ignored)
            {
                let Some(at) = usize::try_from(label).ok().and_then(|label| line.nth(label)) else {
                    bail!(OutOfRange, "the label {label} is outside {classes} classes")
                };
                out[at] = 1.0;
            }
            Ok(())
        })
    }

    fn role(&self, operand: usize) -> Role {
        if operand == 0 { Role::Shape } else { Role::Data }
    }
}
