//! Fourier transforms of one sequence in each lane, by Stockham's method.
//!
//! Each pass takes one factor of the length, and goes from one buffer to another in such a way that the last leaves
//! the frequencies in order. An element of a buffer is a vector of real parts, followed by one of imaginary parts.

use crate::Isa;
use crate::simd::{Routine, Vector};

/// How sequences of one length are transformed.
#[derive(Clone, Copy)]
pub struct FourierPlan<'a> {
    /// Factors whose product is the length. A pass takes time in proportion to its factor, except that 4 is fast.
    pub factors: &'a [usize],
    /// Every power of the transform's root of unity, from 0 up to the length, as a real and an imaginary part.
    pub roots: &'a [[f32; 2]],
}

/// Transforms the sequences in `values`, and returns the buffer that holds the result.
pub fn fourier<'a>(
    isa: Isa,
    plan: FourierPlan,
    mut values: &'a mut [f32],
    mut spare: &'a mut [f32],
) -> &'a mut [f32] {
    let FourierPlan { factors, roots } = plan;
    assert_eq!(factors.iter().product::<usize>(), roots.len());
    assert!(values.len() == roots.len() * 2 * isa.lanes() && spare.len() == values.len());
    let mut run_len = 1;
    for &factor in factors {
        let pass = Pass { factor, run_len, roots, source: values.as_ptr(), target: spare.as_mut_ptr() };
        // SAFETY: both buffers have an element for each root, and `factor * run_len` divides their number.
        unsafe { isa.enter(&pass) };
        std::mem::swap(&mut values, &mut spare);
        run_len *= factor;
    }
    values
}

/// A complex number in each lane.
#[derive(Clone, Copy)]
struct Complex<V> {
    re: V,
    im: V,
}

impl<V: Vector> Complex<V> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }

    #[inline(always)]
    fn times(self, [re, im]: [f32; 2]) -> Self {
        Self {
            re: self.re.mul_add(V::splat(re), self.im * V::splat(-im)),
            im: self.im.mul_add(V::splat(re), self.re * V::splat(im)),
        }
    }
}

/// One pass. It combines `factor` elements that are evenly spread over the source.
struct Pass<'a> {
    factor: usize,
    /// The product of the earlier factors. So many neighbouring elements share their twiddle factors.
    run_len: usize,
    roots: &'a [[f32; 2]],
    source: *const f32,
    target: *mut f32,
}

impl Routine for Pass<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        for run in (0..self.spread()).step_by(self.run_len) {
            for index in 0..self.run_len {
                // SAFETY: `run + index` is below the spread.
                unsafe {
                    match self.factor {
                        2 => self.combine::<V>(2, run, index),
                        3 => self.combine::<V>(3, run, index),
                        4 => self.combine_four::<V>(run, index),
                        factor => self.combine::<V>(factor, run, index),
                    }
                }
            }
        }
    }
}

impl Pass<'_> {
    /// The distance in the source between the elements that are combined.
    #[inline(always)]
    fn spread(&self) -> usize {
        self.roots.len() / self.factor
    }

    /// # Safety
    /// The element must exist.
    #[inline(always)]
    unsafe fn load<V: Vector>(&self, element: usize) -> Complex<V> {
        let start = self.source.wrapping_add(element * 2 * V::LANES);
        // SAFETY: the caller vouches for the element.
        unsafe { Complex { re: V::load(start), im: V::load(start.add(V::LANES)) } }
    }

    /// Stores one frequency of the combination at `index` in the run that starts at `run`, with its twiddle factor.
    ///
    /// # Safety
    /// `run + index` must be below the spread, and the frequency below the factor.
    #[inline(always)]
    unsafe fn store<V: Vector>(&self, run: usize, index: usize, frequency: usize, value: Complex<V>) {
        let value = if frequency == 0 { value } else { value.times(self.roots[run * frequency]) };
        let element = run * self.factor + frequency * self.run_len + index;
        let start = self.target.wrapping_add(element * 2 * V::LANES);
        // SAFETY: the element is below `spread * factor`, which is the length.
        unsafe {
            value.re.store(start);
            value.im.store(start.add(V::LANES));
        }
    }

    /// Transforms `factor` elements by the definition.
    ///
    /// # Safety
    /// `run + index` must be below the spread, and `factor` must be the pass's own.
    #[inline(always)]
    unsafe fn combine<V: Vector>(&self, factor: usize, run: usize, index: usize) {
        let spread = self.spread();
        for frequency in 0..factor {
            // SAFETY: the terms and the frequency are below the factor.
            unsafe {
                let mut sum = self.load::<V>(run + index);
                let mut power = 0;
                for term in 1..factor {
                    power += frequency;
                    if power >= factor {
                        power -= factor;
                    }
                    sum = sum.plus(self.load(run + index + term * spread).times(self.roots[power * spread]));
                }
                self.store(run, index, frequency, sum);
            }
        }
    }

    /// Transforms four elements, for which the roots are only signs and quarter turns.
    ///
    /// # Safety
    /// `run + index` must be below the spread, and the pass's factor must be 4.
    #[inline(always)]
    unsafe fn combine_four<V: Vector>(&self, run: usize, index: usize) {
        let spread = self.spread();
        let [_, turn] = self.roots[spread];
        // SAFETY: the terms and the frequencies are below 4.
        unsafe {
            let a = self.load::<V>(run + index);
            let b = self.load::<V>(run + index + spread);
            let c = self.load::<V>(run + index + 2 * spread);
            let d = self.load::<V>(run + index + 3 * spread);
            let odd = b.minus(d);
            let turned = Complex { re: odd.im * V::splat(-turn), im: odd.re * V::splat(turn) };
            self.store(run, index, 0, a.plus(c).plus(b.plus(d)));
            self.store(run, index, 1, a.minus(c).plus(turned));
            self.store(run, index, 2, a.plus(c).minus(b.plus(d)));
            self.store(run, index, 3, a.minus(c).minus(turned));
        }
    }
}
