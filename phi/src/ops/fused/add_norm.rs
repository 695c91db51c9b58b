//! A residual connection and the layer norm after it, as one operator.

use crate::ops::rules::floats;
use crate::ops::{Binary, LayerNorm, Op, PerResult, Shapes, evaluate};
use crate::{DType, DenseTensor, Fact, Result};

/// The layer norm of a sum. Operands: the two terms, which broadcast, and then the norm's scale and shift.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AddLayerNorm(pub LayerNorm);

impl Op for AddLayerNorm {
    fn name(&self) -> &'static str {
        "add_layer_norm"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let sum = Fact::new(inputs[0].dtype, Binary::Add.shapes(&inputs[..2])?.swap_remove(0));
        self.0.shapes(&[&[&sum], &inputs[2..]].concat())
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let sum = evaluate(&Binary::Add, &inputs[..2])?;
        self.0.reference(&[&[&sum], &inputs[2..]].concat(), outputs)
    }
}
