//! Fast Fourier transforms of any length, whose memory is allocated fallibly.
//!
//! `rustfft` aborts the process if it cannot allocate its tables, and they grow with the length. So it is given only
//! short transforms, and a longer one is reduced to those here.

use std::f64::consts::TAU;
use std::sync::Arc;

use num_complex::Complex64;
use rustfft::{Fft, FftDirection, FftPlannerScalar};

use crate::Result;
use crate::ops::buffer::Buffer;

/// The longest transform that `rustfft` plans.
const MAX_SHORT_LEN: usize = 4096;

/// A way to transform sequences of one length, with the tables and the scratch space that it needs.
pub(super) enum Plan {
    Short { fft: Arc<dyn Fft<f64>>, scratch: Buffer<Complex64> },
    Composite(Box<CooleyTukey>),
    Prime(Box<Bluestein>),
}

impl Plan {
    /// Plans unnormalised transforms of `len` elements, which must be at least one.
    pub fn new(len: usize, direction: FftDirection) -> Result<Self> {
        if len <= MAX_SHORT_LEN {
            let fft = FftPlannerScalar::new().plan_fft(len, direction);
            let scratch = Buffer::filled(fft.get_inplace_scratch_len(), Complex64::ZERO)?;
            return Ok(Self::Short { fft, scratch });
        }
        Ok(match (2..=len.isqrt()).rev().find(|&factor| len.is_multiple_of(factor)) {
            Some(rows) => Self::Composite(Box::new(CooleyTukey::new(rows, len / rows, direction)?)),
            None => Self::Prime(Box::new(Bluestein::new(len, direction)?)),
        })
    }

    /// Transforms one sequence in place.
    pub fn run(&mut self, values: &mut [Complex64]) {
        match self {
            Self::Short { fft, scratch } => fft.process_with_scratch(values, scratch),
            Self::Composite(plan) => plan.run(values),
            Self::Prime(plan) => plan.run(values),
        }
    }
}

/// The root of unity by which a transform of `len` elements multiplies, to the power of `exponent`.
fn twiddle(exponent: usize, len: usize, direction: FftDirection) -> Complex64 {
    let angle = TAU * exponent as f64 / len as f64;
    Complex64::cis(if direction == FftDirection::Forward { -angle } else { angle })
}

/// Sees a sequence as a matrix, transforms its columns, multiplies by twiddle factors, and transforms its rows.
pub(super) struct CooleyTukey {
    rows: usize,
    columns: usize,
    column_plan: Plan,
    row_plan: Plan,
    /// One factor for each element of the transposed matrix.
    twiddles: Buffer<Complex64>,
    transposed: Buffer<Complex64>,
}

impl CooleyTukey {
    fn new(rows: usize, columns: usize, direction: FftDirection) -> Result<Self> {
        let len = rows * columns;
        let factor = |index: usize| twiddle((index / rows) * (index % rows), len, direction);
        Ok(Self {
            rows,
            columns,
            column_plan: Plan::new(rows, direction)?,
            row_plan: Plan::new(columns, direction)?,
            twiddles: Buffer::collect((0..len).map(factor))?,
            transposed: Buffer::filled(len, Complex64::ZERO)?,
        })
    }

    fn run(&mut self, values: &mut [Complex64]) {
        transpose(values, self.columns, &mut self.transposed);
        for column in self.transposed.chunks_exact_mut(self.rows) {
            self.column_plan.run(column);
        }
        multiply(&mut self.transposed, &self.twiddles);
        transpose(&self.transposed, self.rows, values);
        for row in values.chunks_exact_mut(self.columns) {
            self.row_plan.run(row);
        }
        // The frequencies now run down the columns.
        transpose(values, self.columns, &mut self.transposed);
        values.copy_from_slice(&self.transposed);
    }
}

/// Writes a transform as a convolution with a chirp, and computes that by transforms whose length is a power of two.
pub(super) struct Bluestein {
    /// The twiddle factor to the power of `n * n / 2`, for each index `n`.
    chirp: Buffer<Complex64>,
    /// The forward transform of the padded length.
    plan: Plan,
    /// The transform of the conjugate chirp, divided by the padded length.
    filter: Buffer<Complex64>,
    padded: Buffer<Complex64>,
}

impl Bluestein {
    fn new(len: usize, direction: FftDirection) -> Result<Self> {
        // The square is reduced as an integer, since a float would lose its last digits.
        let square = |n: usize| ((n as u128).pow(2) % (2 * len as u128)) as usize;
        let chirp = Buffer::collect((0..len).map(|n| twiddle(square(n), 2 * len, direction)))?;
        let padded_len = (2 * len - 1).next_power_of_two();
        let mut plan = Plan::new(padded_len, FftDirection::Forward)?;
        let mut filter = Buffer::filled(padded_len, Complex64::ZERO)?;
        for (n, factor) in chirp.iter().enumerate() {
            // The chirp is even, and its negative indices wrap around.
            let weight = factor.conj() / padded_len as f64;
            filter[n] = weight;
            filter[(padded_len - n) % padded_len] = weight;
        }
        plan.run(&mut filter);
        Ok(Self { chirp, plan, filter, padded: Buffer::filled(padded_len, Complex64::ZERO)? })
    }

    fn run(&mut self, values: &mut [Complex64]) {
        multiply(values, &self.chirp);
        self.padded[..values.len()].copy_from_slice(values);
        self.padded[values.len()..].fill(Complex64::ZERO);
        self.plan.run(&mut self.padded);
        // The inverse transform is the forward one between two conjugations.
        for (value, weight) in self.padded.iter_mut().zip(self.filter.iter()) {
            *value = (*value * weight).conj();
        }
        self.plan.run(&mut self.padded);
        for (value, sum) in values.iter_mut().zip(self.padded.iter()) {
            *value = sum.conj();
        }
        multiply(values, &self.chirp);
    }
}

/// Multiplies element by element.
fn multiply(values: &mut [Complex64], factors: &[Complex64]) {
    for (value, factor) in values.iter_mut().zip(factors) {
        *value *= factor;
    }
}

/// Writes the transpose of a matrix that has this many columns.
fn transpose(matrix: &[Complex64], columns: usize, transposed: &mut [Complex64]) {
    let rows = matrix.len() / columns;
    for (row, values) in matrix.chunks_exact(columns).enumerate() {
        for (column, &value) in values.iter().enumerate() {
            transposed[column * rows + row] = value;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_transforms_agree_with_the_library() {
        // A power of two, a product of small primes, a prime, and a multiple of a long prime.
        for len in [8192, 6000, 4099, 3 * 4099] {
            for direction in [FftDirection::Forward, FftDirection::Inverse] {
                let signal = |n: usize| Complex64::new((n as f64).sqrt().sin(), (n % 7) as f64 - 3.0);
                let mut expected: Vec<_> = (0..len).map(signal).collect();
                let mut got = expected.clone();
                FftPlannerScalar::new().plan_fft(len, direction).process(&mut expected);
                Plan::new(len, direction).unwrap().run(&mut got);
                let peak = expected.iter().map(|value| value.norm()).fold(0.0, f64::max);
                for (got, expected) in got.iter().zip(&expected) {
                    assert!((got - expected).norm() < 1e-14 * peak, "length {len}: {got} is not {expected}");
                }
            }
        }
    }
}
