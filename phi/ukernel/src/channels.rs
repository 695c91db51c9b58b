//! A factor and an addend for each channel of some pixels.

use crate::simd::{Routine, Vector, for_each_vector};
use crate::{Isa, Matrix, MatrixMut};

/// The function `max(x * factor + addend, floor)`, with coefficients for each column. NaN stays NaN.
#[derive(Clone, Copy)]
pub struct ChannelMap<'a> {
    /// The factor of each column.
    pub factors: &'a [f32],
    /// The addend of each column, if there are any.
    pub addends: Option<&'a [f32]>,
    /// The lowest result: zero for a ReLU, and minus infinity for no limit.
    pub floor: f32,
}

/// Applies the function to every row. Without a source it works in place.
pub fn map_channels(isa: Isa, map: ChannelMap, source: Option<Matrix>, out: MatrixMut) {
    assert_eq!(map.factors.len(), out.columns);
    assert!(map.addends.is_none_or(|addends| addends.len() == out.columns));
    assert!(source.is_none_or(|source| [source.rows, source.columns] == out.size()));
    let source_stride = source.map_or(out.stride, |source| source.stride);
    let source = source.map_or(out.start.cast_const(), |source| source.data.as_ptr());
    // SAFETY: the views checked their bounds, and all sizes agree.
    unsafe { isa.enter(&MapChannels { map, source, source_stride, out }) }
}

/// The checked arguments of [`map_channels`].
struct MapChannels<'a> {
    map: ChannelMap<'a>,
    /// It may be the result itself, since each vector is read before it is written.
    source: *const f32,
    source_stride: usize,
    out: MatrixMut<'a>,
}

impl Routine for MapChannels<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { map: ChannelMap { factors, addends, floor }, source, source_stride, .. } = *self;
        let MatrixMut { start: out, rows, columns, stride, .. } = self.out;
        let floor = V::splat(floor);
        // Applies a formula to all rows, so that each has a loop of its own.
        macro_rules! each {
            (|$x:ident, $factor:ident, $at:ident, $lanes:ident| $result:expr) => {
                for row in 0..rows {
                    for_each_vector::<V>(
                        columns,
                        #[inline(always)]
                        // SAFETY: the lanes stay inside the row, and the coefficients are as long as a row.
                        |$at, $lanes| unsafe {
                            let $x = $lanes.load(source.add(row * source_stride + $at));
                            let $factor = $lanes.load(factors.as_ptr().add($at));
                            $lanes.store(out.add(row * stride + $at), floor.max($result));
                        },
                    );
                }
            };
        }
        match addends {
            Some(addends) => {
                each!(|x, factor, at, lanes| x.mul_add(factor, lanes.load(addends.as_ptr().add(at))))
            }
            None => each!(|x, factor, at, lanes| x * factor),
        }
    }
}
