//! Softmax and layer normalisation, a row at a time.

use crate::simd::{Bundle, Routine, Vector, for_each_vector};
use crate::{Isa, math};

/// Computes the softmax of each row. Without a source it works in place.
pub fn softmax(isa: Isa, source: Option<&[f32]>, columns: usize, out: &mut [f32]) {
    let rows = Rowwise::new(source, columns, out);
    // SAFETY: `Rowwise::new` checked the lengths.
    unsafe { isa.enter(&Softmax { rows, is_log: false }) }
}

/// Computes the logarithm of [`softmax`]. As in Paddle, no element counts as more than 64 below its row's largest.
pub fn log_softmax(isa: Isa, source: Option<&[f32]>, columns: usize, out: &mut [f32]) {
    let rows = Rowwise::new(source, columns, out);
    // SAFETY: `Rowwise::new` checked the lengths.
    unsafe { isa.enter(&Softmax { rows, is_log: true }) }
}

/// Computes `(x - mean) / sqrt(variance + epsilon) * scale + shift` over each row. Without a source it works in
/// place.
pub fn layer_norm(
    isa: Isa,
    source: Option<&[f32]>,
    columns: usize,
    [scale, shift]: [Option<&[f32]>; 2],
    epsilon: f32,
    out: &mut [f32],
) {
    assert!(scale.iter().chain(&shift).all(|parameter| parameter.len() == columns));
    let rows = Rowwise::new(source, columns, out);
    // SAFETY: `Rowwise::new` checked the lengths, and both parameters are as long as a row.
    unsafe { isa.enter(&LayerNorm { rows, scale, shift, epsilon }) }
}

/// A source and a target that have the same rows.
struct Rowwise {
    /// It may be the target itself, since no element of it is read after that element was written.
    source: *const f32,
    target: *mut f32,
    count: usize,
    columns: usize,
}

impl Rowwise {
    fn new(source: Option<&[f32]>, columns: usize, out: &mut [f32]) -> Self {
        assert!(source.is_none_or(|source| source.len() == out.len()));
        let count = out.len() / columns;
        let target = out.as_mut_ptr();
        Self { source: source.map_or(target.cast_const(), <[f32]>::as_ptr), target, count, columns }
    }

    /// Whether a pass over a row would wait on its one running sum, and should use a bundle.
    fn is_long<V: Vector>(&self) -> bool {
        self.columns >= 8 * V::LANES
    }

    #[inline(always)]
    fn source_row(&self, row: usize) -> *const f32 {
        self.source.wrapping_add(row * self.columns)
    }

    #[inline(always)]
    fn target_row(&self, row: usize) -> *mut f32 {
        self.target.wrapping_add(row * self.columns)
    }
}

/// Makes one pass over a row of `$len` elements, with a body that is always inlined.
macro_rules! pass {
    ($len:expr, |$at:ident, $lanes:ident| $body:expr) => {
        for_each_vector::<V>(
            $len,
            #[inline(always)]
            |$at, $lanes| $body,
        )
    };
}

/// The checked arguments of [`softmax`].
struct Softmax {
    rows: Rowwise,
    is_log: bool,
}

impl Routine for Softmax {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            if self.rows.is_long::<V>() { self.each_row::<Bundle<V, 2>>() } else { self.each_row::<V>() }
        }
    }
}

impl Softmax {
    /// # Safety
    /// The contract is that of [`Routine::run`].
    #[inline(always)]
    unsafe fn each_row<V: Vector>(&self) {
        let len = self.rows.columns;
        for row in 0..self.rows.count {
            let x = self.rows.source_row(row);
            let y = self.rows.target_row(row);
            // SAFETY: `lanes` stay inside the row.
            unsafe {
                // Subtracting the largest element keeps the powers from overflowing.
                let mut peak = V::splat(f32::NEG_INFINITY);
                pass!(len, |at, lanes| peak = peak.max(lanes.pad(lanes.load(x.add(at)), f32::NEG_INFINITY)));
                let peak = V::splat(peak.max_lanes());

                let mut total = V::splat(0.0);
                if self.is_log {
                    pass!(len, |at, lanes| {
                        let shifted = V::splat(-64.0).max(lanes.load(x.add(at)) - peak);
                        lanes.store(y.add(at), shifted);
                        total = total + lanes.pad(math::exp(shifted), 0.0);
                    });
                    let log_total = V::splat(total.sum_lanes().ln());
                    pass!(len, |at, lanes| lanes.store(y.add(at), lanes.load(y.add(at)) - log_total));
                    continue;
                }
                pass!(len, |at, lanes| {
                    let power = math::exp(lanes.load(x.add(at)) - peak);
                    lanes.store(y.add(at), power);
                    total = total + lanes.pad(power, 0.0);
                });
                let factor = V::splat(1.0 / total.sum_lanes());
                pass!(len, |at, lanes| lanes.store(y.add(at), lanes.load(y.add(at)) * factor));
            }
        }
    }
}

/// The checked arguments of [`layer_norm`].
struct LayerNorm<'a> {
    rows: Rowwise,
    scale: Option<&'a [f32]>,
    shift: Option<&'a [f32]>,
    epsilon: f32,
}

impl Routine for LayerNorm<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            if self.rows.is_long::<V>() { self.each_row::<Bundle<V, 2>>() } else { self.each_row::<V>() }
        }
    }
}

impl LayerNorm<'_> {
    /// # Safety
    /// The contract is that of [`Routine::run`].
    #[inline(always)]
    unsafe fn each_row<V: Vector>(&self) {
        let len = self.rows.columns;
        let Self { scale, shift, .. } = *self;
        for row in 0..self.rows.count {
            let x = self.rows.source_row(row);
            let y = self.rows.target_row(row);
            // SAFETY: `lanes` stay inside the row, and both parameters are as long as a row.
            unsafe {
                let mut total = V::splat(0.0);
                pass!(len, |at, lanes| total = total + lanes.load(x.add(at)));
                let mean = V::splat(total.sum_lanes() / len as f32);

                // The variance takes a second pass, because the mean of squares cancels when the mean is large.
                let mut squares = V::splat(0.0);
                pass!(len, |at, lanes| {
                    let deviation = lanes.pad(lanes.load(x.add(at)) - mean, 0.0);
                    squares = deviation.mul_add(deviation, squares);
                });
                let factor = V::splat(1.0 / (squares.sum_lanes() / len as f32 + self.epsilon).sqrt());
                pass!(len, |at, lanes| {
                    let normal = (lanes.load(x.add(at)) - mean) * factor;
                    let scale = if let Some(scale) = scale {
                        lanes.load(scale.as_ptr().add(at))
                    } else {
                        V::splat(1.0)
                    };
                    let shift = if let Some(shift) = shift {
                        lanes.load(shift.as_ptr().add(at))
                    } else {
                        V::splat(0.0)
                    };
                    lanes.store(y.add(at), normal.mul_add(scale, shift));
                });
            }
        }
    }
}
