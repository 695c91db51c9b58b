//! Several elementwise operators as one.

use std::sync::Arc;

use smallvec::smallvec;

use crate::ops::rules::one;
use crate::ops::{Op, PerResult, Shapes, evaluate};
use crate::{DType, DenseTensor, Fact, Result};

/// An operator, and the numbers of the values that it takes. The chain's operands are numbered first, then each
/// link's result.
pub type Link = (Arc<dyn Op>, Vec<usize>);

/// Elementwise operators that one kernel computes without storing what lies between. It gives the last result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chain(pub Vec<Link>);

impl Chain {
    /// The most operands that its kernels take.
    pub const MAX_OPERANDS: usize = 8;

    /// An elementwise operator as a chain, if it is one.
    pub fn of(op: &Arc<dyn Op>, operands: usize) -> Option<Self> {
        if let Some(chain) = op.downcast::<Self>() {
            return Some(chain.clone());
        }
        if !op.is_elementwise() {
            return None;
        }
        Some(Self(vec![(op.clone(), (0..operands).collect())]))
    }

    /// Computes something for every value, such as its type, given the same for the operands.
    ///
    /// `link` computes it for one operator's result.
    pub fn trace<T>(
        &self,
        mut values: Vec<T>,
        mut link: impl FnMut(&dyn Op, &[&T]) -> Result<T>,
    ) -> Result<Vec<T>> {
        for (op, operands) in &self.0 {
            let operands: Vec<&T> = operands.iter().map(|&operand| &values[operand]).collect();
            let result = link(&**op, &operands)?;
            values.push(result);
        }
        Ok(values)
    }

    /// The type of every value.
    pub fn value_dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.trace(inputs.to_vec(), |op, dtypes| {
            let dtypes: Vec<DType> = dtypes.iter().map(|&&dtype| dtype).collect();
            Ok(op.dtypes(&dtypes)?[0])
        })
    }
}

impl Op for Chain {
    fn name(&self) -> &'static str {
        "chain"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        let dtypes = self.value_dtypes(inputs)?;
        Ok(smallvec![dtypes[dtypes.len() - 1]])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let operands = inputs.iter().map(|&input| input.clone()).collect();
        let facts = self.trace(operands, |op, facts| Ok(op.infer(facts)?.swap_remove(0)))?;
        one(facts[facts.len() - 1].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let operands = inputs.iter().map(|&input| input.clone()).collect();
        let values = self.trace(operands, evaluate)?;
        values[values.len() - 1].cast_into(&mut outputs[0])
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
