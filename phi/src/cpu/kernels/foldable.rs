//! The element types that reductions are tuned for, and their inner loops.

use ukernel::{Fold, Isa, Matrix};

use crate::{Bool, Element};

/// An element whose rows and columns can be folded.
pub(super) trait Foldable: Element {
    /// Folds `x`, which has a row for each element of `out`, along those rows.
    fn fold_each_row(isa: Isa, fold: Fold, x: &[Self], out: &mut [Self]);

    /// Folds `rows` rows that are as long as `out` and start `stride` elements apart.
    fn fold_rows(isa: Isa, fold: Fold, x: &[Self], rows: usize, stride: usize, out: &mut [Self]);
}

impl Foldable for f32 {
    fn fold_each_row(isa: Isa, fold: Fold, x: &[Self], out: &mut [Self]) {
        ukernel::fold_each_row(isa, fold, Matrix::new(x, x.len() / out.len()), out);
    }

    fn fold_rows(isa: Isa, fold: Fold, x: &[Self], rows: usize, stride: usize, out: &mut [Self]) {
        out.fill(fold.neutral());
        ukernel::fold_rows(isa, fold, Matrix::strided(x, rows, out.len(), stride), out);
    }
}

/// An element whose arithmetic does not round, so that the compiler may vectorise plain loops over it.
trait Exact: Element {
    /// The value that changes no other.
    fn neutral(fold: Fold) -> Self;

    fn combine(self, fold: Fold, other: Self) -> Self;
}

impl<T: Exact> Foldable for T {
    fn fold_each_row(_: Isa, fold: Fold, x: &[T], out: &mut [T]) {
        for (row, total) in x.chunks_exact(x.len() / out.len()).zip(out) {
            *total = row.iter().fold(T::neutral(fold), |total, &element| total.combine(fold, element));
        }
    }

    fn fold_rows(_: Isa, fold: Fold, x: &[T], rows: usize, stride: usize, out: &mut [T]) {
        out.fill(T::neutral(fold));
        for row in x.chunks(stride).take(rows) {
            for (total, &element) in out.iter_mut().zip(row) {
                *total = total.combine(fold, element);
            }
        }
    }
}

/// Implements [`Exact`] for integers, which wrap.
macro_rules! exact_integers {
    ($($integer:ty),*) => {$(
        impl Exact for $integer {
            #[inline]
            fn neutral(fold: Fold) -> Self {
                match fold {
                    Fold::Sum => 0,
                    Fold::Product => 1,
                    Fold::Max | Fold::MaxOrNan => Self::MIN,
                    Fold::MinOrNan => Self::MAX,
                }
            }

            #[inline]
            fn combine(self, fold: Fold, other: Self) -> Self {
                match fold {
                    Fold::Sum => self.wrapping_add(other),
                    Fold::Product => self.wrapping_mul(other),
                    Fold::Max | Fold::MaxOrNan => self.max(other),
                    Fold::MinOrNan => self.min(other),
                }
            }
        }
    )*};
}

exact_integers!(i32, i64);

/// A product or a minimum of booleans asks whether all are true, and the other folds whether any is.
impl Exact for Bool {
    #[inline]
    fn neutral(fold: Fold) -> Self {
        matches!(fold, Fold::Product | Fold::MinOrNan).into()
    }

    #[inline]
    fn combine(self, fold: Fold, other: Self) -> Self {
        match fold {
            Fold::Product | Fold::MinOrNan => (bool::from(self) & bool::from(other)).into(),
            Fold::Sum | Fold::Max | Fold::MaxOrNan => (bool::from(self) | bool::from(other)).into(),
        }
    }
}
