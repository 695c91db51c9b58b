//! Arithmetic on two operands, either of which may be broadcast.

use crate::Isa;
use crate::simd::{Routine, Vector, for_each_vector};

/// A function of two elements that has a vector form. NaN in either gives NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Maximum,
    Minimum,
}

/// Where an operand's elements are.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// Element `(row, column)` is at `row * strides[0] + column * strides[1]`, with the latter 0 or 1.
    Strided(&'a [f32], [usize; 2]),
    /// In the output, which is overwritten.
    Output,
}

/// Fills `out`, in rows of `columns`.
pub fn binary(isa: Isa, arithmetic: Arithmetic, sources: [Source; 2], columns: usize, out: &mut [f32]) {
    let rows = out.len() / columns;
    if rows == 0 {
        return;
    }
    let out = out.as_mut_ptr();
    let operands = sources.map(|source| match source {
        Source::Strided(data, strides) => {
            assert!(strides[1] <= 1 && (rows - 1) * strides[0] + (columns - 1) * strides[1] < data.len());
            (data.as_ptr(), strides)
        }
        Source::Output => (out.cast_const(), [columns, 1]),
    });
    // SAFETY: the last element of each operand was checked.
    unsafe { isa.enter(&Binary { arithmetic, operands, rows, columns, out }) }
}

struct Binary {
    arithmetic: Arithmetic,
    operands: [(*const f32, [usize; 2]); 2],
    rows: usize,
    columns: usize,
    out: *mut f32,
}

impl Routine for Binary {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { operands: [(a, a_strides), (b, b_strides)], rows, columns, out, .. } = *self;
        macro_rules! each {
            ($x:ident, $y:ident => $result:expr) => {
                for row in 0..rows {
                    let (a, b) = (a.wrapping_add(row * a_strides[0]), b.wrapping_add(row * b_strides[0]));
                    for_each_vector::<V>(
                        columns,
                        #[inline(always)]
                        // SAFETY: `lanes` stay inside the row.
                        |at, lanes| unsafe {
                            let $x = if a_strides[1] == 0 { V::splat(*a) } else { lanes.load(a.add(at)) };
                            let $y = if b_strides[1] == 0 { V::splat(*b) } else { lanes.load(b.add(at)) };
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
            Arithmetic::Maximum => each!(x, y => unless_nan(x, x.max(y))),
            Arithmetic::Minimum => each!(x, y => unless_nan(x, x.min(y))),
        }
    }
}

/// `result`, or NaN where `x` is NaN.
#[inline(always)]
fn unless_nan<V: Vector>(x: V, result: V) -> V {
    V::splat(-1.0).if_less(x.abs(), result, x)
}
