//! Operators on complex numbers.

use num_complex::Complex64;
use rustfft::FftDirection;
use smallvec::smallvec;

use super::fft::Plan;
use crate::ops::buffer::Buffer;
use crate::ops::identity::{bits, compare_attributes};
use crate::ops::lines::{along, lines};
use crate::ops::rules::one;
use crate::ops::wide::{load, store};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{self, Shape, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// Turns complex numbers into pairs along a new last axis, or such pairs into complex numbers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pairs {
    /// From complex numbers to pairs.
    Split,
    /// From pairs to complex numbers.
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
                let last = shape.pop().unwrap_or(Some(1));
                unify(last, Some(2), "the last axis does not hold pairs")?;
            }
        }
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        outputs[0].bytes_mut()?.copy_from_slice(inputs[0].bytes()?);
        Ok(())
    }
}

/// The discrete Fourier transform along an axis.
#[derive(Clone, Debug)]
pub struct Fourier {
    /// The axis, which may count from the end.
    pub axis: i64,
    /// Whether it goes from a signal to its frequencies.
    pub is_forward: bool,
    /// The power of the length by which the result is divided: 0, 0.5 or 1.
    pub normalisation: f64,
}

compare_attributes!(Fourier: Self { axis, is_forward, normalisation as bits });

impl Op for Fourier {
    fn name(&self) -> &'static str {
        "fft"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Pairs::Split.dtypes(inputs)?;
        Ok(smallvec![inputs[0]])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let shape = inputs[0].ranked()?;
        shape::axis(self.axis, shape.len())?;
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let [_, len, _] = along(inputs[0], self.axis)?;
        let direction = if self.is_forward { FftDirection::Forward } else { FftDirection::Inverse };
        let divisor = (len as f64).powf(self.normalisation);
        let mut plan = Plan::new(len, direction)?;
        let mut values = load::<Complex64>(inputs[0])?;
        let mut sequence = Buffer::new();
        for line in lines(inputs[0], self.axis)? {
            sequence.clear();
            sequence.extend(line.offsets().map(|offset| values[offset]))?;
            plan.run(&mut sequence);
            for (offset, value) in line.offsets().zip(sequence.iter()) {
                values[offset] = value / divisor;
            }
        }
        store(&mut outputs[0], &values)
    }
}
