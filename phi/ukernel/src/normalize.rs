//! Softmax and layer normalisation, a row at a time.

use crate::simd::{Bundle, Routine, Vector, for_each_vector};
use crate::{Isa, math};

/// Softmax of each row. Without a source it works in place.
pub fn softmax(isa: Isa, source: Option<&[f32]>, columns: usize, out: &mut [f32]) {
    // SAFETY: `Rowwise::new` checked the lengths.
    unsafe { isa.enter(&Softmax(Rowwise::new(source, columns, out))) }
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + shift` over each row. Without a source it works in
/// place.
pub fn layer_norm(
    isa: Isa,
    source: Option<&[f32]>,
    [scale, shift]: [&[f32]; 2],
    epsilon: f32,
    out: &mut [f32],
) {
    assert_eq!(scale.len(), shift.len());
    // SAFETY: `Rowwise::new` checked the lengths, and both parameters are as long as a row.
    unsafe { isa.enter(&LayerNorm { rows: Rowwise::new(source, scale.len(), out), scale, shift, epsilon }) }
}

struct Rowwise {
    source: *const f32,
    target: *mut f32,
    rows: usize,
    columns: usize,
}

impl Rowwise {
    fn new(source: Option<&[f32]>, columns: usize, out: &mut [f32]) -> Self {
        assert!(source.is_none_or(|source| source.len() == out.len()));
        let (rows, target) = (out.len() / columns, out.as_mut_ptr());
        Self { source: source.map_or(target.cast_const(), <[f32]>::as_ptr), target, rows, columns }
    }

    /// Whether a pass over a row would wait on its one running sum.
    fn is_long<V: Vector>(&self) -> bool {
        self.columns >= 8 * V::LANES
    }

    #[inline(always)]
    fn row(&self, index: usize) -> (*const f32, *mut f32) {
        (self.source.wrapping_add(index * self.columns), self.target.wrapping_add(index * self.columns))
    }
}

/// One pass over a row of `$len` elements.
macro_rules! pass {
    ($len:expr, |$at:ident, $lanes:ident| $body:expr) => {
        for_each_vector::<V>(
            $len,
            #[inline(always)]
            // SAFETY: `lanes` stay inside the row.
            |$at, $lanes| unsafe { $body },
        )
    };
}

struct Softmax(Rowwise);

impl Routine for Softmax {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller vouches for the rows.
        unsafe { if self.0.is_long::<V>() { self.each_row::<Bundle<V, 2>>() } else { self.each_row::<V>() } }
    }
}

impl Softmax {
    #[inline(always)]
    unsafe fn each_row<V: Vector>(&self) {
        let len = self.0.columns;
        for row in 0..self.0.rows {
            let (x, y) = self.0.row(row);
            let mut peak = V::splat(f32::NEG_INFINITY);
            pass!(len, |at, lanes| peak = peak.max(lanes.pad(lanes.load(x.add(at)), f32::NEG_INFINITY)));
            let peak = V::splat(peak.max_lanes());
            let mut total = V::splat(0.0);
            pass!(len, |at, lanes| {
                let power = math::exp(lanes.load(x.add(at)) - peak);
                lanes.store(y.add(at), power);
                total = total + lanes.pad(power, 0.0);
            });
            let share = V::splat(1.0 / total.sum_lanes());
            pass!(len, |at, lanes| lanes.store(y.add(at), lanes.load(y.add(at)) * share));
        }
    }
}

struct LayerNorm<'a> {
    rows: Rowwise,
    scale: &'a [f32],
    shift: &'a [f32],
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
    #[inline(always)]
    unsafe fn each_row<V: Vector>(&self) {
        let (len, scale, shift) = (self.rows.columns, self.scale.as_ptr(), self.shift.as_ptr());
        for row in 0..self.rows.rows {
            let (x, y) = self.rows.row(row);
            let (mut total, mut squares) = (V::splat(0.0), V::splat(0.0));
            pass!(len, |at, lanes| total = total + lanes.load(x.add(at)));
            let mean = V::splat(total.sum_lanes() / len as f32);
            // A second pass, because the mean of squares cancels when the mean is large.
            pass!(len, |at, lanes| {
                let deviation = lanes.pad(lanes.load(x.add(at)) - mean, 0.0);
                squares = deviation.mul_add(deviation, squares);
            });
            let factor = V::splat(1.0 / (squares.sum_lanes() / len as f32 + self.epsilon).sqrt());
            pass!(len, |at, lanes| {
                let normal = (lanes.load(x.add(at)) - mean) * factor;
                lanes.store(y.add(at), normal.mul_add(lanes.load(scale.add(at)), lanes.load(shift.add(at))));
            });
        }
    }
}
