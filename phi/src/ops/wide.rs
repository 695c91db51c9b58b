//! The two number types that reference kernels compute in.

use crate::{DType, DenseTensor, Element, Result, Scalar};

/// `f64` or `i64`. Integers wrap, as Paddle's do.
pub(super) trait Number: Element + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Result<Self>;

    fn from_f64(value: f64) -> Self {
        Self::from_scalar(Scalar::Float(value))
    }

    fn to_f64(self) -> f64 {
        self.to_scalar().to_f64()
    }

    /// NaN if either is.
    fn larger(self, other: Self) -> Self {
        if self > other || self.to_f64().is_nan() { self } else { other }
    }

    /// NaN if either is.
    fn smaller(self, other: Self) -> Self {
        if self < other || self.to_f64().is_nan() { self } else { other }
    }
}

impl Number for f64 {
    fn plus(self, other: Self) -> Self {
        self + other
    }
    fn minus(self, other: Self) -> Self {
        self - other
    }
    fn times(self, other: Self) -> Self {
        self * other
    }
    fn over(self, other: Self) -> Result<Self> {
        Ok(self / other)
    }
}

impl Number for i64 {
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
    fn minus(self, other: Self) -> Self {
        self.wrapping_sub(other)
    }
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }
    fn over(self, other: Self) -> Result<Self> {
        enforce!(other != 0, InvalidArgument, "integer division of {self} by zero");
        Ok(self.wrapping_div(other))
    }
}

/// The elements of a tensor as `N`.
pub(super) struct Wide<N>(DenseTensor, std::marker::PhantomData<N>);

pub(super) type Ints = Wide<i64>;

impl<N: Number> Wide<N> {
    pub fn of(tensor: &DenseTensor) -> Result<Self> {
        let wide = tensor.cast(N::DTYPE)?;
        wide.bytes()?;
        Ok(Self(wide, std::marker::PhantomData))
    }
}

impl<N: Number> std::ops::Deref for Wide<N> {
    type Target = [N];

    fn deref(&self) -> &[N] {
        self.0.data().unwrap_or_default()
    }
}

/// A tensor of any type with these values.
pub(super) fn reals_as(
    dtype: DType,
    dims: &[usize],
    values: impl IntoIterator<Item = f64>,
) -> Result<DenseTensor> {
    DenseTensor::from_scalars(dtype, dims, values.into_iter().map(Scalar::Float))
}

/// Like [`reals_as`], for indices and counts.
pub(super) fn integers(
    dtype: DType,
    dims: &[usize],
    values: impl IntoIterator<Item = usize>,
) -> Result<DenseTensor> {
    DenseTensor::from_scalars(dtype, dims, values.into_iter().map(|value| Scalar::Int(value as i64)))
}

/// Gives a result these values.
pub(super) fn fill(out: &mut DenseTensor, values: impl IntoIterator<Item = f64>) -> Result<()> {
    reals_as(out.dtype(), out.dims(), values)?.cast_into(out)
}

/// Widens the inputs to `N`, has `compute` fill a zeroed result, and narrows that into `out`.
pub(super) fn widened<N: Number>(
    inputs: &[&DenseTensor],
    out: &mut DenseTensor,
    compute: impl FnOnce(&[&[N]], &mut [N]) -> Result<()>,
) -> Result<()> {
    let inputs = inputs.iter().map(|input| input.cast(N::DTYPE)).collect::<Result<Vec<_>>>()?;
    let mut result = DenseTensor::zeros(N::DTYPE, out.dims())?;
    compute(&inputs.iter().map(DenseTensor::data).collect::<Result<Vec<_>>>()?, result.data_mut()?)?;
    result.cast_into(out)
}

/// [`widened`] to `f64` or `i64`, whichever suits the first input.
macro_rules! as_numbers {
    ($inputs:expr, $out:expr, $compute:expr) => {
        if ($inputs)[0].dtype().is_float() {
            $crate::ops::wide::widened::<f64>($inputs, $out, $compute)
        } else {
            $crate::ops::wide::widened::<i64>($inputs, $out, $compute)
        }
    };
}
pub(super) use as_numbers;

/// For each line along the middle of `[outer, len, inner]`, the positions of its elements.
pub(super) fn lines(
    [outer, len, inner]: [usize; 3],
) -> impl Iterator<Item = impl DoubleEndedIterator<Item = usize> + Clone> {
    (0..outer * inner).map(move |line| (0..len).map(move |i| (line / inner * len + i) * inner + line % inner))
}
