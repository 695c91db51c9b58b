//! Arithmetic on two operands, either of which may be broadcast.

use crate::Isa;
use crate::simd::{Routine, Vector, for_each_vector};

/// A function of two elements that has a vector form. NaN in either gives NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// `x + y`.
    Add,
    /// `x - y`.
    Subtract,
    /// `x * y`.
    Multiply,
    /// `x / y`.
    Divide,
    /// The larger of the two.
    Maximum,
    /// The smaller of the two.
    Minimum,
}

/// Where an operand's elements are.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// Element `(row, column)` is at `row * strides[0] + column * strides[1]`, with the latter 0 or 1.
    Strided(&'a [f32], [usize; 2]),
    /// They are in the output, which is overwritten.
    Output,
}

/// Fills `out`, which has rows of `columns`, with a function of two operands.
pub fn binary(isa: Isa, arithmetic: Arithmetic, sources: [Source; 2], columns: usize, out: &mut [f32]) {
    let rows = out.len() / columns;
    if rows == 0 {
        return;
    }
    let out = out.as_mut_ptr();
    let [left, right] = sources.map(|source| match source {
        Source::Strided(data, [row_stride, column_stride]) => {
            assert!(column_stride <= 1);
            assert!((rows - 1) * row_stride + (columns - 1) * column_stride < data.len());
            Operand { start: data.as_ptr(), row_stride, column_stride }
        }
        Source::Output => Operand { start: out.cast_const(), row_stride: columns, column_stride: 1 },
    });
    // SAFETY: the last element of each operand was checked.
    unsafe { isa.enter(&Binary { arithmetic, left, right, rows, columns, out }) }
}

/// A checked [`Source`]. It may be the output itself, since each vector is read before it is written.
#[derive(Clone, Copy)]
struct Operand {
    start: *const f32,
    row_stride: usize,
    /// Zero if one element serves a whole row, and else one.
    column_stride: usize,
}

/// The checked arguments of [`binary`].
struct Binary {
    arithmetic: Arithmetic,
    left: Operand,
    right: Operand,
    rows: usize,
    columns: usize,
    out: *mut f32,
}

impl Routine for Binary {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { left, right, rows, columns, out, .. } = *self;
        // Applies a formula to all rows, so that each function gets a loop of its own.
        macro_rules! each {
            ($x:ident, $y:ident => $result:expr) => {
                for row in 0..rows {
                    let xs = left.start.wrapping_add(row * left.row_stride);
                    let ys = right.start.wrapping_add(row * right.row_stride);
                    for_each_vector::<V>(
                        columns,
                        #[inline(always)]
                        // SAFETY: `lanes` stay inside the row.
                        |at, lanes| unsafe {
                            let $x =
                                if left.column_stride == 0 { V::splat(*xs) } else { lanes.load(xs.add(at)) };
                            let $y =
                                if right.column_stride == 0 { V::splat(*ys) } else { lanes.load(ys.add(at)) };
                            lanes.store(out.add(row * columns + at), $result);
                        },
                    );
                }
            };
        }
        match self.arithmetic {
            Arithmetic::Add => each!(x, y => x + y),
            Arithmetic::Subtract => each!(x, y => x - y),
            Arithmetic::Multiply => each!(x, y => x * y),
            Arithmetic::Divide => each!(x, y => x / y),
            // `max` and `min` already pass on a NaN in `y`.
            Arithmetic::Maximum => each!(x, y => unless_nan(x, x.max(y))),
            Arithmetic::Minimum => each!(x, y => unless_nan(x, x.min(y))),
        }
    }
}

/// Gives `result`, or NaN where `x` is NaN.
#[inline(always)]
pub(crate) fn unless_nan<V: Vector>(x: V, result: V) -> V {
    // Only for NaN is the comparison false.
    V::splat(-1.0).if_less(x.abs(), result, x)
}
