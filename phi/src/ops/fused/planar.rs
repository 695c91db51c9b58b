//! The first convolution of a network, with the transpose of its image.

use crate::ops::rules::floats;
use crate::ops::{Conv2d, Op, PerResult, Shapes, Transpose, evaluate};
use crate::{DType, DenseTensor, Fact, Result};

/// A channels-last convolution whose image, alone among its operands, comes channels-first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlanarConv(pub Conv2d);

impl PlanarConv {
    /// The transpose that it applies to its image.
    pub fn transpose() -> Transpose {
        Transpose(vec![0, 2, 3, 1])
    }
}

impl Op for PlanarConv {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let planes = inputs[0].with_rank(4, "the image")?;
        let image = Fact::new(inputs[0].dtype, Self::transpose().permute(&planes));
        let mut operands = inputs.to_vec();
        operands[0] = &image;
        self.0.shapes(&operands)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let image = evaluate(&Self::transpose(), &inputs[..1])?;
        let mut operands = inputs.to_vec();
        operands[0] = &image;
        self.0.reference(&operands, outputs)
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        self.0.multiply_adds(inputs)
    }
}
