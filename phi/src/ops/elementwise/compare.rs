//! Comparisons.

use smallvec::smallvec;

use crate::ops::rules::reals;
use crate::ops::{Binary, Op, PerResult, Shapes};
use crate::{Bool, DType, DenseTensor, Element, Fact, Result};

/// Compares two tensors element by element, broadcast by NumPy's rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Compare {
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
}

impl Compare {
    fn compute<N: Element + PartialOrd>(self, inputs: &[&DenseTensor], out: &mut DenseTensor) -> Result<()> {
        let (walk, a, b) =
            (Binary::walk(inputs, out.dims()), inputs[0].cast(N::DTYPE)?, inputs[1].cast(N::DTYPE)?);
        let (a, b) = (a.data::<N>()?, b.data::<N>()?);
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
        reals(self, inputs).map(|_| smallvec![DType::Bool])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        Binary::Add.shapes(inputs)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let compute = if inputs[0].dtype().is_float() { Self::compute::<f64> } else { Self::compute::<i64> };
        compute(*self, inputs, &mut outputs[0])
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
