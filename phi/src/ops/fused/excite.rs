//! Squeeze-and-excite as one operator.

use crate::ops::rules::{floats, one};
use crate::ops::{Binary, ConvStack, Op, PerResult, Pool2d, PoolRegion, Pooling, Shapes};
use crate::{DType, DenseTensor, Fact, Layout, Result};

/// A gate for each channel of a channels-last image, which some layers compute from the image's mean.
///
/// Operands: the image, and then the others of each layer in turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SqueezeExcite {
    /// The layers that take the mean to the gate.
    pub layers: ConvStack,
    /// Whether the result is the image times the gate, and not the gate itself.
    pub applies_gate: bool,
}

impl SqueezeExcite {
    /// The pooling that gives the mean.
    pub const MEAN: Pool2d =
        Pool2d { pooling: Pooling::Average, region: PoolRegion::Adaptive([1, 1]), layout: Layout::Nhwc };

    /// Applies the operators that it stands for, to facts for the shape rule or to tensors for the kernel.
    fn compose<T>(&self, inputs: &[&T], apply: impl Fn(&dyn Op, &[&T]) -> Result<PerResult<T>>) -> Result<T> {
        let mean = apply(&Self::MEAN, &inputs[..1])?.swap_remove(0);
        let gate = apply(&self.layers, &ConvStack::operands(&mean, &inputs[1..]))?.swap_remove(0);
        if !self.applies_gate {
            return Ok(gate);
        }
        Ok(apply(&Binary::Multiply, &[inputs[0], &gate])?.swap_remove(0))
    }
}

impl Op for SqueezeExcite {
    fn name(&self) -> &'static str {
        "squeeze_excite"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let result = self.compose(inputs, |op, inputs| op.infer(inputs))?;
        one(result.with_rank(4, "the result")?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        self.compose(inputs, |op, inputs| op.evaluate(inputs))?.cast_into(&mut outputs[0])
    }
}
