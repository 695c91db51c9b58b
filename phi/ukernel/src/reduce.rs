//! Folds down columns and along rows: the inner loops of pooling and of reductions.

use crate::binary::unless_nan;
use crate::simd::{Bundle, Routine, Vector, for_each_vector};
use crate::{Isa, Matrix};

/// The rows in one walk across the columns. So few stay in the cache, and short sums lose less precision.
const BAND: usize = 32;
/// The lanes of the widest bundle that is used here.
const MAX_LANES: usize = 64;

/// How elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// They are added.
    Sum,
    /// They are multiplied.
    Product,
    /// The largest is kept. NaN may be lost, which saves time.
    Max,
    /// The largest is kept, or NaN if there is one.
    MaxOrNan,
    /// The smallest is kept, or NaN if there is one.
    MinOrNan,
}

impl Fold {
    /// The value that changes no other.
    #[inline(always)]
    pub fn neutral(self) -> f32 {
        match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max | Self::MaxOrNan => f32::NEG_INFINITY,
            Self::MinOrNan => f32::INFINITY,
        }
    }

    #[inline(always)]
    fn combine<V: Vector>(self, a: V, b: V) -> V {
        match self {
            Self::Sum => a + b,
            Self::Product => a * b,
            Self::Max => a.max(b),
            Self::MaxOrNan => unless_nan(a, a.max(b)),
            Self::MinOrNan => unless_nan(a, a.min(b)),
        }
    }

    #[inline(always)]
    fn combine_lanes<V: Vector>(self, lanes: V) -> f32 {
        // Only for NaN is the comparison false.
        let nans = V::splat(-1.0).if_less(lanes.abs(), V::splat(0.0), V::splat(1.0));
        match self {
            Self::Sum => lanes.sum_lanes(),
            Self::Product => {
                let mut factors = [1.0; MAX_LANES];
                assert!(V::LANES <= MAX_LANES);
                // SAFETY: the array has room for every lane.
                unsafe { lanes.store(factors.as_mut_ptr()) };
                factors[..V::LANES].iter().product()
            }
            Self::MaxOrNan | Self::MinOrNan if nans.max_lanes() > 0.0 => f32::NAN,
            Self::Max | Self::MaxOrNan => lanes.max_lanes(),
            Self::MinOrNan => -(lanes * V::splat(-1.0)).max_lanes(),
        }
    }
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
            Fold::Product => each!(a, b => a * b),
            Fold::Max => each!(a, b => a.max(b)),
            Fold::MaxOrNan => each!(a, b => Fold::MaxOrNan.combine(a, b)),
            Fold::MinOrNan => each!(a, b => Fold::MinOrNan.combine(a, b)),
        }
    }
}

/// Folds the elements of each row into one element of `out`.
pub fn fold_each_row(isa: Isa, fold: Fold, rows: Matrix, out: &mut [f32]) {
    assert_eq!(rows.rows, out.len());
    // SAFETY: the view checked its bounds, and `out` has an element for each row.
    unsafe { isa.enter(&FoldEachRow { fold, rows, out: out.as_mut_ptr() }) }
}

/// The checked arguments of [`fold_each_row`].
struct FoldEachRow<'a> {
    fold: Fold,
    rows: Matrix<'a>,
    out: *mut f32,
}

impl Routine for FoldEachRow<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            // A long row would wait on its one running total.
            if self.rows.columns >= 16 * V::LANES {
                self.in_steps::<Bundle<V, 4>>()
            } else {
                self.in_steps::<V>()
            }
        }
    }
}

impl FoldEachRow<'_> {
    /// # Safety
    /// The contract is that of [`Routine::run`].
    #[inline(always)]
    unsafe fn in_steps<V: Vector>(&self) {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            // Each fold gets a loop of its own.
            match self.fold {
                Fold::Sum => self.each_row::<V>(Fold::Sum),
                Fold::Product => self.each_row::<V>(Fold::Product),
                Fold::Max | Fold::MaxOrNan => self.each_row::<V>(Fold::MaxOrNan),
                Fold::MinOrNan => self.each_row::<V>(Fold::MinOrNan),
            }
        }
    }

    /// # Safety
    /// The contract is that of [`Routine::run`].
    #[inline(always)]
    unsafe fn each_row<V: Vector>(&self, fold: Fold) {
        let Matrix { data, rows, columns, stride } = self.rows;
        for row in 0..rows {
            let mut totals = V::splat(fold.neutral());
            for_each_vector::<V>(
                columns,
                #[inline(always)]
                |at, lanes| {
                    // SAFETY: `lanes` stay inside the row.
                    let elements = unsafe { lanes.load(data.as_ptr().add(row * stride + at)) };
                    totals = fold.combine(totals, lanes.pad(elements, fold.neutral()));
                },
            );
            // SAFETY: `out` has an element for each row.
            unsafe { *self.out.add(row) = fold.combine_lanes(totals) };
        }
    }
}
