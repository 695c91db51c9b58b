//! Group and instance normalisation of a channels-last image, in one step.

use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::{floats, one};
use crate::ops::{Binary, LayerNorm, Op, PerResult, Shapes, Transpose, Unary, Unflatten, evaluate};
use crate::shape::unify;
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// Standardises each group of channels in each channels-last image.
///
/// Operands: the images, then the scale and the shift that are present, which have one value for each channel.
#[derive(Clone, Debug)]
pub struct GroupNorm {
    /// The number of equal groups. Without it, each channel is one.
    pub groups: Option<usize>,
    /// What is added to the variance.
    pub epsilon: f32,
    /// Whether there is a scale among the operands.
    pub scale: bool,
    /// Whether there is a shift among the operands.
    pub shift: bool,
    /// The function that is applied last, which must be [fusable](Unary::is_fusable).
    pub activation: Option<Unary>,
}

compare_attributes!(GroupNorm: Self { groups, epsilon as bits, scale, shift, activation });

impl GroupNorm {
    pub(crate) fn channels_per_group(&self, channels: usize) -> usize {
        self.groups.map_or(1, |groups| channels / groups)
    }

    pub(crate) fn scale_in<T: Copy>(&self, inputs: &[T]) -> Option<T> {
        if self.scale { Some(inputs[1]) } else { None }
    }

    pub(crate) fn shift_in<T: Copy>(&self, inputs: &[T]) -> Option<T> {
        if self.shift { Some(inputs[1 + usize::from(self.scale)]) } else { None }
    }
}

impl Op for GroupNorm {
    fn name(&self) -> &'static str {
        "group_norm"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let mut shape = inputs[0].with_rank(4, "the image")?;
        for parameter in &inputs[1..] {
            let len = parameter.with_rank(1, "a parameter")?[0];
            shape[3] = unify(shape[3], len, "input channels do not fit the parameters")?;
        }
        if let Some(parts) = self.groups {
            Unflatten { axis: 3, parts }.shapes(&[&Fact::new(inputs[0].dtype, shape.clone())])?;
        }
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let planes = evaluate(&Transpose(vec![0, 3, 1, 2]), &[inputs[0]])?;
        let parts = self.groups.unwrap_or(planes.dims()[1]);
        let groups = evaluate(&Unflatten { axis: 1, parts }, &[&planes])?;
        let norm = LayerNorm { axis: 2, epsilon: self.epsilon, scale: false, shift: false };
        let planes = evaluate(&norm, &[&groups])?.reshaped(planes.dims())?;

        let mut value = evaluate(&Transpose(vec![0, 2, 3, 1]), &[&planes])?;
        if let Some(scale) = self.scale_in(inputs) {
            value = evaluate(&Binary::Multiply, &[&value, scale])?;
        }
        if let Some(shift) = self.shift_in(inputs) {
            value = evaluate(&Binary::Add, &[&value, shift])?;
        }
        if let Some(activation) = &self.activation {
            value = evaluate(activation, &[&value])?;
        }
        value.cast_into(&mut outputs[0])
    }

    fn layout(&self) -> Option<Layout> {
        Some(Layout::Nhwc)
    }
}
