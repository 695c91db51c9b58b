//! Several elementwise operators as one.

use std::sync::Arc;

use smallvec::smallvec;

use crate::ops::rules::one;
use crate::ops::{Op, PerResult, Shapes, evaluate};
use crate::{DType, DenseTensor, Fact, Result};

/// An operator, and the values that it takes. The chain's operands come first, then each link's result.
pub type Link = (Arc<dyn Op>, Vec<usize>);

/// Elementwise operators that one kernel computes without storing what lies between. It gives the last result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chain(pub Vec<Link>);

impl Chain {
    /// The most operands that its kernels take.
    pub const MAX_OPERANDS: usize = 8;

    /// An elementwise operator as a chain, if it is one.
    pub fn of(op: &Arc<dyn Op>, operands: usize) -> Option<Self> {
        let is_elementwise = op.is_elementwise();
        op.downcast()
            .cloned()
            .or_else(|| is_elementwise.then(|| Self(vec![(op.clone(), (0..operands).collect())])))
    }

    /// Something about every value, from the same about the operands.
    pub fn trace<T>(
        &self,
        mut values: Vec<T>,
        mut link: impl FnMut(&dyn Op, &[&T]) -> Result<T>,
    ) -> Result<Vec<T>> {
        for (op, operands) in &self.0 {
            values.push(link(&**op, &operands.iter().map(|&operand| &values[operand]).collect::<Vec<_>>())?);
        }
        Ok(values)
    }

    /// The type of every value.
    pub fn value_dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.trace(inputs.to_vec(), |op, dtypes| {
            Ok(op.dtypes(&dtypes.iter().copied().copied().collect::<Vec<_>>())?[0])
        })
    }
}

impl Op for Chain {
    fn name(&self) -> &'static str {
        "chain"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Ok(smallvec![self.value_dtypes(inputs)?[inputs.len() + self.0.len() - 1]])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let operands = inputs.iter().map(|&input| input.clone()).collect();
        let facts = self.trace(operands, |op, facts| Ok(op.infer(facts)?.swap_remove(0)))?;
        one(facts[facts.len() - 1].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let values = self.trace(inputs.iter().map(|&input| input.clone()).collect(), |op, operands| {
            evaluate(op, operands)
        })?;
        values[values.len() - 1].cast_into(&mut outputs[0])
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
