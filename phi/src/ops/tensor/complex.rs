//! Complex numbers.

use num_complex::Complex64;
use smallvec::smallvec;

use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::one;
use crate::ops::wide::lines;
use crate::ops::{Op, PerResult, Shapes, along};
use crate::shape::{self, Shape, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// Turns complex numbers into pairs along a new last axis, or such pairs into complex numbers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Pairs {
    Split,
    Join,
}

impl Op for Pairs {
    fn name(&self) -> &'static str {
        if *self == Self::Split { "as_real" } else { "as_complex" }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Ok(smallvec![match (self, inputs[0]) {
            (Self::Split, DType::C64) => DType::F32,
            (Self::Split, DType::C128) => DType::F64,
            (Self::Join, DType::F32) => DType::C64,
            (Self::Join, DType::F64) => DType::C128,
            (_, other) => bail!(InvalidArgument, "{} does not take {other}", self.name()),
        }])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let mut shape = Shape::from_slice(inputs[0].ranked()?);
        match self {
            Self::Split => shape.push(Some(2)),
            Self::Join => {
                _ = unify(shape.pop().unwrap_or(Some(1)), Some(2), "the last axis does not hold pairs")?
            }
        }
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        outputs[0].bytes_mut()?.copy_from_slice(inputs[0].bytes()?);
        Ok(())
    }
}

/// The discrete Fourier transform along an axis, divided by its length to the power `normalisation`.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Fourier {
    pub axis: i64,
    pub is_forward: bool,
    pub normalisation: f64,
}

compare_attributes!(Fourier: Self { axis, is_forward, normalisation as bits });

impl Op for Fourier {
    fn name(&self) -> &'static str {
        "fft"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Pairs::Split.dtypes(inputs).map(|_| smallvec![inputs[0]])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let shape = inputs[0].ranked()?;
        shape::axis(self.axis, shape.len())?;
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (parts @ [_, len, _], mut result) =
            (along(inputs[0], self.axis)?, inputs[0].cast(DType::C128)?.deep_copy()?);
        let direction =
            if self.is_forward { rustfft::FftDirection::Forward } else { rustfft::FftDirection::Inverse };
        let (plan, data) =
            (rustfft::FftPlannerScalar::new().plan_fft(len, direction), result.data_mut::<Complex64>()?);
        for line in lines(parts) {
            let mut values: Vec<_> = line.clone().map(|offset| data[offset]).collect();
            plan.process(&mut values);
            line.zip(values)
                .for_each(|(offset, value)| data[offset] = value / (len as f64).powf(self.normalisation));
        }
        result.cast_into(&mut outputs[0])
    }
}
