//! The position of the largest or the smallest element of each row or column.
//!
//! Of equal elements the first wins. No comparison with NaN holds, so NaN wins only if it comes first.

use crate::simd::{Bundle, Routine, Vector, for_each_vector};
use crate::{Isa, Matrix};

/// The most elements among which a position can be found. Positions are counted in `f32` lanes.
pub const MAX_CANDIDATES: usize = 1 << 24;
/// The lanes of the widest vector that is used here.
const MAX_LANES: usize = 32;

/// Which end of the order is looked for.
#[derive(Clone, Copy)]
pub enum Extreme {
    /// The largest element.
    Largest,
    /// The smallest element.
    Smallest,
}

impl Extreme {
    /// The factor that makes this extreme the largest element.
    fn sign(self) -> f32 {
        match self {
            Self::Largest => 1.0,
            Self::Smallest => -1.0,
        }
    }
}

/// Finds the row that holds each column's extreme.
pub fn locate_in_columns(isa: Isa, extreme: Extreme, matrix: Matrix, out: &mut [i64]) {
    assert!((1..=MAX_CANDIDATES).contains(&matrix.rows) && matrix.columns == out.len());
    // SAFETY: the view checked its bounds, and `out` has an element for each column.
    unsafe { isa.enter(&InColumns { sign: extreme.sign(), matrix, out: out.as_mut_ptr() }) }
}

/// Finds the column that holds each row's extreme.
pub fn locate_in_rows(isa: Isa, extreme: Extreme, matrix: Matrix, out: &mut [i64]) {
    assert!((1..=MAX_CANDIDATES).contains(&matrix.columns) && matrix.rows == out.len());
    // SAFETY: the view checked its bounds, and `out` has an element for each row.
    unsafe { isa.enter(&InRows { sign: extreme.sign(), matrix, out: out.as_mut_ptr() }) }
}

/// The largest value that each lane has met, and where.
struct Leaders<V> {
    values: V,
    positions: V,
}

impl<V: Vector> Leaders<V> {
    #[inline(always)]
    fn starting_with(values: V) -> Self {
        Self { values, positions: V::splat(0.0) }
    }

    #[inline(always)]
    fn meet(&mut self, values: V, position: usize) {
        self.positions = self.values.if_less(values, V::splat(position as i32 as f32), self.positions);
        self.values = values.max(self.values);
    }
}

#[inline(always)]
fn to_array<V: Vector>(vector: V) -> [f32; MAX_LANES] {
    assert!(V::LANES <= MAX_LANES);
    let mut lanes = [0.0; MAX_LANES];
    // SAFETY: the array has room for every lane.
    unsafe { vector.store(lanes.as_mut_ptr()) };
    lanes
}

/// The checked arguments of [`locate_in_columns`].
struct InColumns<'a> {
    sign: f32,
    matrix: Matrix<'a>,
    out: *mut i64,
}

impl Routine for InColumns<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Matrix { data, rows, columns, stride } = self.matrix;
        let sign = Bundle::<V, 2>::splat(self.sign);
        for_each_vector::<Bundle<V, 2>>(
            columns,
            #[inline(always)]
            // SAFETY: `lanes` stay inside a row, and only the columns that exist are written.
            |at, lanes| unsafe {
                let top = data.as_ptr().add(at);
                let mut leaders = Leaders::starting_with(lanes.load(top) * sign);
                for row in 1..rows {
                    leaders.meet(lanes.load(top.add(row * stride)) * sign, row);
                }
                let positions = to_array(leaders.positions);
                for lane in 0..(2 * V::LANES).min(columns - at) {
                    *self.out.add(at + lane) = i64::from(positions[lane] as i32);
                }
            },
        );
    }
}

/// The checked arguments of [`locate_in_rows`].
struct InRows<'a> {
    sign: f32,
    matrix: Matrix<'a>,
    out: *mut i64,
}

impl Routine for InRows<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Matrix { data, rows, columns, stride } = self.matrix;
        for row in 0..rows {
            let position = locate::<V>(&data[row * stride..][..columns], self.sign);
            // SAFETY: `out` has an element for each row.
            unsafe { *self.out.add(row) = position as i64 };
        }
    }
}

/// The position of the first largest element of `sign * row`.
#[inline(always)]
fn locate<V: Vector>(row: &[f32], sign: f32) -> usize {
    let first = row[0] * sign;
    if first.is_nan() {
        return 0;
    }
    let mut leaders = Leaders::starting_with(V::splat(first));
    for_each_vector::<V>(
        row.len(),
        #[inline(always)]
        |at, lanes| {
            // SAFETY: `lanes` stay inside the row.
            let values = unsafe { lanes.load(row.as_ptr().add(at)) } * V::splat(sign);
            leaders.meet(lanes.pad(values, f32::NEG_INFINITY), at);
        },
    );
    let peak = leaders.values.max_lanes();
    if peak == first {
        return 0;
    }
    // Each lane knows only where its vector started. Of the lanes that reached the peak, the earliest wins.
    let lane_indices: [f32; MAX_LANES] = std::array::from_fn(|lane| lane as f32);
    // SAFETY: no vector has more lanes than the array.
    let positions = leaders.positions + unsafe { V::load(lane_indices.as_ptr()) };
    let negated = leaders.values.if_less(V::splat(peak), V::splat(f32::MIN), V::splat(0.0) - positions);
    -negated.max_lanes() as usize
}
