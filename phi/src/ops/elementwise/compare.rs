//! Comparisons of two tensors.

use smallvec::smallvec;

use crate::ops::rules::reals;
use crate::ops::wide::{Number, Wide, with_number};
use crate::ops::{Binary, Op, PerResult, Shapes};
use crate::{Bool, DType, DenseTensor, Fact, Result};

/// Compares two tensors element by element, broadcast by NumPy's rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessEqual,
    /// `a > b`.
    Greater,
    /// `a >= b`.
    GreaterEqual,
    /// `a == b`.
    Equal,
    /// `a != b`.
    NotEqual,
}

impl Compare {
    fn compute<N: Number>(self, inputs: &[&DenseTensor], out: &mut DenseTensor) -> Result<()> {
        let a = Wide::<N>::of(inputs[0])?;
        let b = Wide::<N>::of(inputs[1])?;
        let walk = Binary::walk(inputs, out.dims());
        let holds = match self {
            Self::Less => N::lt,
            Self::LessEqual => N::le,
            Self::Greater => N::gt,
            Self::GreaterEqual => N::ge,
            Self::Equal => N::eq,
            Self::NotEqual => N::ne,
        };
        for (result, [i, j]) in out.data_mut::<Bool>()?.iter_mut().zip(walk.offsets(0)) {
            *result = holds(&a[i as usize], &b[j as usize]).into();
        }
        Ok(())
    }
}

impl Op for Compare {
    fn name(&self) -> &'static str {
        match self {
            Self::Less => "less_than",
            Self::LessEqual => "less_equal",
            Self::Greater => "greater_than",
            Self::GreaterEqual => "greater_equal",
            Self::Equal => "equal",
            Self::NotEqual => "not_equal",
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs)?;
        Ok(smallvec![DType::Bool])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        Binary::Add.shapes(inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        with_number!(inputs[0].dtype(), N => self.compute::<N>(inputs, &mut outputs[0]))
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
