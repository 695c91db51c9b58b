//! Normalising the columns of a matrix, which are the channels of a channels-last image.

use crate::simd::{Bundle, Routine, Vector, for_each_vector};
use crate::{Isa, Matrix};

/// Computes each column's mean, and the sum of its squared distances from that mean.
pub fn column_moments(isa: Isa, matrix: Matrix, means: &mut [f32], squares: &mut [f32]) {
    assert!(means.len() == matrix.columns && squares.len() == matrix.columns);
    let routine = Moments { matrix, means: means.as_mut_ptr(), squares: squares.as_mut_ptr() };
    // SAFETY: the view checked its bounds, and both results are as long as a row.
    unsafe { isa.enter(&routine) }
}

/// The checked arguments of [`column_moments`].
struct Moments<'a> {
    matrix: Matrix<'a>,
    means: *mut f32,
    squares: *mut f32,
}

impl Routine for Moments<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let columns = self.matrix.columns;
        let bundled = columns - columns % Bundle::<V, 4>::LANES;
        // SAFETY: the two parts make up a row.
        unsafe {
            self.of_columns::<Bundle<V, 4>>(0, bundled);
            self.of_columns::<V>(bundled, columns - bundled);
        }
    }
}

impl Moments<'_> {
    /// # Safety
    /// The `count` columns from `first` on must exist.
    #[inline(always)]
    unsafe fn of_columns<V: Vector>(&self, first: usize, count: usize) {
        let Matrix { data, rows, stride, .. } = self.matrix;
        for_each_vector::<V>(
            count,
            #[inline(always)]
            // SAFETY: `lanes` stay inside a row.
            |at, lanes| unsafe {
                let top = data.as_ptr().add(first + at);
                // Distances from the top row are summed, so a large mean costs no precision.
                let origin = lanes.load(top);
                let mut total = V::splat(0.0);
                for row in 1..rows {
                    total = total + (lanes.load(top.add(row * stride)) - origin);
                }
                let mean = origin + total / V::splat(rows as f32);
                let mut squares = V::splat(0.0);
                for row in 0..rows {
                    let distance = lanes.load(top.add(row * stride)) - mean;
                    squares = distance.mul_add(distance, squares);
                }
                lanes.store(self.means.add(first + at), mean);
                lanes.store(self.squares.add(first + at), squares);
            },
        );
    }
}

/// The coefficients of `(x - centre) * factor + addend`, for each column.
#[derive(Clone, Copy)]
pub struct ColumnScales<'a> {
    /// What is subtracted first.
    pub centres: &'a [f32],
    /// What the difference is multiplied by.
    pub factors: &'a [f32],
    /// What is added last.
    pub addends: &'a [f32],
}

/// Applies the coefficients to each row. Without a source it works in place.
pub fn scale_columns(isa: Isa, source: Option<&[f32]>, scales: ColumnScales, out: &mut [f32]) {
    let columns = scales.centres.len();
    assert!(scales.factors.len() == columns && scales.addends.len() == columns);
    assert!(source.is_none_or(|source| source.len() == out.len()));
    let rows = out.len() / columns;
    let target = out.as_mut_ptr();
    let source = source.map_or(target.cast_const(), <[f32]>::as_ptr);
    // SAFETY: the source and the target have the same rows, which are as long as the coefficients.
    unsafe { isa.enter(&ScaleColumns { source, target, rows, scales }) }
}

/// The checked arguments of [`scale_columns`].
struct ScaleColumns<'a> {
    /// It may be the target itself, since each vector is read before it is written.
    source: *const f32,
    target: *mut f32,
    rows: usize,
    scales: ColumnScales<'a>,
}

impl Routine for ScaleColumns<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { source, target, rows, scales: ColumnScales { centres, factors, addends } } = *self;
        let columns = centres.len();
        for row in 0..rows {
            for_each_vector::<V>(
                columns,
                #[inline(always)]
                // SAFETY: `lanes` stay inside a row.
                |at, lanes| unsafe {
                    let x = lanes.load(source.add(row * columns + at));
                    let centred = x - lanes.load(centres.as_ptr().add(at));
                    let factor = lanes.load(factors.as_ptr().add(at));
                    let result = centred.mul_add(factor, lanes.load(addends.as_ptr().add(at)));
                    lanes.store(target.add(row * columns + at), result);
                },
            );
        }
    }
}
