//! Pooling the regions of one image row of a result.

use std::ops::Range;

use crate::simd::{Bundle, Routine, Vector, for_each_vector};
use crate::{Isa, Matrix};

/// The part of an image row that goes into one pooled pixel.
pub struct PoolSpan {
    /// Its pixels, which may be none.
    pub pixels: Range<usize>,
    /// What it contributes to the divisor of a sum.
    pub divisor: f32,
}

/// What is taken from each region.
#[derive(Clone, Copy)]
pub enum PoolFold {
    /// The largest pixel, or the lowest finite number if that is larger.
    Max,
    /// The sum of the pixels, divided by this number and by the span's.
    Sum(f32),
}

/// Fills `out` with a pixel for each span. Its region is that span of all the image rows in `rows`, which may be none.
pub fn pool_spans(isa: Isa, fold: PoolFold, rows: Matrix, spans: &[PoolSpan], out: &mut [f32]) {
    let channels = out.len() / spans.len();
    let width = rows.columns / channels;
    assert!(spans.iter().all(|span| span.pixels.end <= width));
    // SAFETY: the view checked its bounds, and each span is inside its rows.
    unsafe { isa.enter(&PoolSpans { fold, rows, spans, channels, out: out.as_mut_ptr() }) }
}

/// The checked arguments of [`pool_spans`].
struct PoolSpans<'a> {
    fold: PoolFold,
    rows: Matrix<'a>,
    spans: &'a [PoolSpan],
    channels: usize,
    out: *mut f32,
}

impl Routine for PoolSpans<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { fold, rows: Matrix { data, rows, stride, .. }, spans, channels, out } = *self;
        let bundled = channels - channels % Bundle::<V, 4>::LANES;
        // Pools each span: in bundles as far as those go, and then in single vectors.
        macro_rules! each {
            ($($formula:tt)*) => {
                for (index, span) in spans.iter().enumerate() {
                    pool_channels!(Bundle<V, 4>, index, span, 0, bundled, $($formula)*);
                    pool_channels!(V, index, span, bundled, channels - bundled, $($formula)*);
                }
            };
        }
        // Pools `$len` channels from `$start` on. The total starts as `$first`, and ends up divided by any `$divisor`.
        macro_rules! pool_channels {
            (
                $vector:ty, $index:ident, $span:ident, $start:expr, $len:expr,
                $first:expr, |$total:ident, $x:ident| $next:expr $(, $divisor:ident)?
            ) => {
                for_each_vector::<$vector>(
                    $len,
                    #[inline(always)]
                    // SAFETY: the span's pixels exist in each row, and `lanes` stay inside a pixel.
                    |at, lanes| unsafe {
                        let mut $total = <$vector>::splat($first);
                        for row in 0..rows {
                            for pixel in $span.pixels.clone() {
                                let offset = row * stride + pixel * channels + $start + at;
                                let $x = lanes.load(data.as_ptr().add(offset));
                                $total = $next;
                            }
                        }
                        $($total = $total / <$vector>::splat($divisor * $span.divisor);)?
                        lanes.store(out.add($index * channels + $start + at), $total);
                    },
                )
            };
        }
        match fold {
            // In this order the total never becomes NaN, as in Paddle.
            PoolFold::Max => each!(f32::MIN, |total, x| x.max(total)),
            PoolFold::Sum(divisor) => each!(0.0, |total, x| total + x, divisor),
        }
    }
}
