//! Operators whose attributes are known only in a call.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::ops::buffer::Buffer;
use crate::ops::wide::Ints;
use crate::ops::{Op, PerResult, Role, Shapes};
use crate::shape::NoShape;
use crate::{DType, DenseTensor, Fact, Result};

/// The most numbers that an operator is built from. Building it copies them, so this bounds that copy.
const MAX_NUMBERS: usize = 1 << 16;

/// A function that builds an operator from the elements of an operand.
type Build = dyn Fn(&[i64]) -> Result<Arc<dyn Op>> + Send + Sync;

/// An operator that is built from its last operand, such as a reduction whose axes are computed. This is rare,
/// so it has no tuned kernel.
pub struct DynamicAttrOp {
    /// The operator for any valid numbers, which gives the name and the types.
    pub example: Arc<dyn Op>,
    /// The number of operands of the operator itself. The numbers follow them.
    pub operands: usize,
    /// Builds the operator from the numbers.
    pub build: Box<Build>,
}

impl Op for DynamicAttrOp {
    fn name(&self) -> &'static str {
        self.example.name()
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        self.example.dtypes(&inputs[..self.operands])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let numbers = inputs[self.operands].value.as_ref().ok_or(NoShape::Unranked)?;
        enforce_le!(
            numbers.numel(),
            MAX_NUMBERS,
            ResourceExhausted,
            "a computed attribute has too many numbers"
        );
        let numbers = Ints::of(numbers)?;
        let op = (self.build)(&numbers)?;
        let dtypes = Buffer::collect(inputs.iter().map(|input| input.dtype))?;
        let keeps_results = op.dtypes(&dtypes[..self.operands])? == self.dtypes(&dtypes)?;
        enforce!(keeps_results, InvalidArgument, "{:?} changes the number of results", &*numbers);
        op.shapes(&inputs[..self.operands])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let numbers = Ints::of(inputs[self.operands])?;
        let op = (self.build)(&numbers)?;
        op.reference(&inputs[..self.operands], outputs)
    }

    fn role(&self, operand: usize) -> Role {
        if operand == self.operands { Role::Attribute } else { self.example.role(operand) }
    }
}

/// What the function has captured cannot be compared, so the operator equals only itself.
impl PartialEq for DynamicAttrOp {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for DynamicAttrOp {}

impl Hash for DynamicAttrOp {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// What the function has captured cannot be shown, so it is told from others by its address.
impl fmt::Debug for DynamicAttrOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DynamicAttrOp({:?}, {:p})", self.example, &raw const *self)
    }
}
