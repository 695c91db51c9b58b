//! Column-wise folds: the inner loop of pooling and of reductions.

use crate::simd::{Bundle, Routine, Vector, for_each_vector};
use crate::{Isa, Matrix};

/// The rows in one walk across the columns. So few stay in the cache, and short sums lose less precision.
const BAND: usize = 32;

/// How rows are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// They are added.
    Sum,
    /// The largest element of each column is kept.
    Max,
}

/// Folds every row of `rows` into `out`, which holds the starting values.
pub fn fold_rows(isa: Isa, fold: Fold, rows: Matrix, out: &mut [f32]) {
    assert_eq!(rows.columns, out.len());
    // SAFETY: the view checked its bounds, and `out` is as long as a row.
    unsafe { isa.enter(&FoldRows { fold, rows, out: out.as_mut_ptr() }) }
}

/// The checked arguments of [`fold_rows`].
struct FoldRows<'a> {
    fold: Fold,
    rows: Matrix<'a>,
    out: *mut f32,
}

impl Routine for FoldRows<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { rows: Matrix { data, rows, columns, stride }, out, fold } = *self;
        let bundled = columns - columns % Bundle::<V, 4>::LANES;
        // Folds each band of rows: in bundles as far as those go, and then in single vectors.
        macro_rules! each {
            ($a:ident, $b:ident => $result:expr) => {
                for first in (0..rows).step_by(BAND) {
                    fold_band!(Bundle<V, 4>, first, 0, bundled, $a, $b => $result);
                    fold_band!(V, first, bundled, columns - bundled, $a, $b => $result);
                }
            };
        }
        // Folds `$len` columns from `$start` on, of the band that starts at row `$first`.
        macro_rules! fold_band {
            ($vector:ty, $first:expr, $start:expr, $len:expr, $a:ident, $b:ident => $result:expr) => {
                for_each_vector::<$vector>(
                    $len,
                    #[inline(always)]
                    // SAFETY: `lanes` stay inside the row.
                    |at, lanes| unsafe {
                        let data = data.as_ptr().add($start + at);
                        let out = out.add($start + at);
                        let mut $a = lanes.load(data.add($first * stride));
                        for row in $first + 1..rows.min($first + BAND) {
                            let $b = lanes.load(data.add(row * stride));
                            $a = $result;
                        }
                        let $b = lanes.load(out);
                        lanes.store(out, $result);
                    },
                )
            };
        }
        match fold {
            Fold::Sum => each!(a, b => a + b),
            Fold::Max => each!(a, b => a.max(b)),
        }
    }
}
