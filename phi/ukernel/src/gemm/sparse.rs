//! Products that skip the zeros of their left operand, which after a ReLU are half of it or more.
//!
//! A tile is one row times several panels. Each element that is not zero costs one multiply-add per vector,
//! straight from the first-level cache, which holds a thin slab of those panels while all rows pass by. The
//! terms that remain are added in the dense tile's order, so the sums are the same whichever runs.

use std::ops::Range;

use super::Gemm;
use crate::simd::{CACHE_LINE, Routine, Vector, for_each_vector, prefetch};

/// The sums of a tile, in vectors. Fewer than the minimum would wait on the latency of a multiply-add.
const WIDTHS: Range<usize> = 6..13;
/// The bytes of weights in a slab of the widest tile.
const SLAB: usize = 24 << 10;
/// What a tile costs beyond its steps, in steps: it moves its sums, and its loop ends unforeseen.
const TILE_COST: usize = 9;
/// The rows that are looked at to tell whether skipping pays.
const SAMPLES: usize = 8;

/// The elements of a row in one slab: one for each bit of a mask.
const fn slab_depth<V: Vector>() -> usize {
    let fitting = SLAB / ((WIDTHS.end - 1) * V::LANES * size_of::<f32>());
    if fitting < 64 { fitting } else { 64 }
}

/// A run of elements in every row, and the same rows of the weights.
#[derive(Clone, Copy)]
struct Slab {
    /// From the start of a row.
    offset: usize,
    first_k: usize,
    len: usize,
}

impl Gemm<'_> {
    /// Computes the leading columns if enough of the left operand is zero, and tells how many.
    #[inline(always)]
    pub(super) unsafe fn skip_zeros<V: Vector>(&self) -> usize {
        let (packing, vectors) = (self.weights.packing, self.weights.packing.panel_width / V::LANES);
        let panels = self.out.columns / packing.panel_width;
        let is_suited =
            vectors > 1 && panels * vectors >= WIDTHS.start && self.segment_len >= slab_depth::<V>();
        // SAFETY: the caller vouches for the operands.
        if !(self.weights.may_skip_zeros && is_suited && unsafe { self.is_sparse::<V>() }) {
            return 0;
        }
        let starts: Vec<_> = (0..self.out.rows).map(|row| self.rows.start(row)).collect();
        let slabs: Vec<_> = self.slabs(slab_depth::<V>()).collect();
        let mut masks = vec![0; slabs.len() * starts.len()];
        for (row, &start) in starts.iter().enumerate() {
            for (index, slab) in slabs.iter().enumerate() {
                // SAFETY: a slab is inside its row.
                masks[index * starts.len() + row] = unsafe { nonzeros::<V>(start, slab) };
            }
        }

        let (groups, mut done) = (panels.div_ceil((WIDTHS.end - 1) / vectors), 0);
        for group in 0..groups {
            let count = (panels - done).div_ceil(groups - group);
            let first_column = done * packing.panel_width;
            for (&slab, masks) in slabs.iter().zip(masks.chunks_exact(starts.len())) {
                let pass = Pass { gemm: self, starts: &starts, masks, slab, first_column };
                // SAFETY: the panels are whole, and the masks are those of this slab.
                unsafe { pass.run::<V>(count, vectors) }
            }
            let (block, size) =
                (self.out.start.wrapping_add(first_column), [self.out.rows, count * packing.panel_width]);
            // SAFETY: the block is the one that the tiles stored.
            unsafe { self.tail.after_store::<V>(block, size, self.out.stride) }
            done += count;
        }
        panels * packing.panel_width
    }

    fn slabs(&self, depth: usize) -> impl Iterator<Item = Slab> {
        let len = self.segment_len;
        self.rows.segments.iter().enumerate().flat_map(move |(segment, &offset)| {
            (0..len).step_by(depth).map(move |at| Slab {
                offset: offset + at,
                first_k: segment * len + at,
                len: depth.min(len - at),
            })
        })
    }

    #[inline(always)]
    unsafe fn is_sparse<V: Vector>(&self) -> bool {
        let (mut cost, mut dense_cost) = (0, 0);
        for row in (0..self.out.rows).step_by(self.out.rows.div_ceil(SAMPLES)) {
            let start = self.rows.start(row);
            for slab in self.slabs(slab_depth::<V>()) {
                // SAFETY: a slab is inside its row.
                let steps = unsafe { nonzeros::<V>(start, &slab) }.count_ones() as usize;
                // A step also loads its element, and loads are what limits it.
                (cost, dense_cost) = (cost + steps + steps / 8 + TILE_COST, dense_cost + slab.len);
            }
            // Most operands have no zeros, and show it at once.
            if row == 0 && cost > dense_cost + dense_cost / 6 {
                break;
            }
        }
        cost < dense_cost
    }
}

/// A bit for each element of a row's slab that is not zero.
#[inline(always)]
unsafe fn nonzeros<V: Vector>(row: *const f32, slab: &Slab) -> u64 {
    let mut bits = 0;
    for_each_vector::<V>(
        slab.len,
        #[inline(always)]
        // SAFETY: `lanes` stay inside the slab.
        |at, lanes| bits |= unsafe { lanes.load(row.add(slab.offset + at)) }.nonzero_lanes() << at,
    );
    bits
}

/// All rows times one slab of some panels.
struct Pass<'a> {
    gemm: &'a Gemm<'a>,
    starts: &'a [*const f32],
    masks: &'a [u64],
    slab: Slab,
    first_column: usize,
}

impl Pass<'_> {
    /// Calls the instance for this many panels of this many vectors.
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, panels: usize, vectors: usize) {
        macro_rules! instances {
            ($($vectors:literal: $($panels:literal)*;)*) => {$($(
                if const { V::TILE_ROWS.len() >= $vectors } && (panels, vectors) == ($panels, $vectors) {
                    // SAFETY: the caller vouches for this many panels.
                    return unsafe { V::enter(&Sized::<$panels, $vectors>(self)) };
                }
            )*)*};
        }
        instances! {
            2: 3 4 5 6;
            3: 2 3 4;
            4: 2 3;
        }
        unreachable!("no tile of {panels} panels")
    }
}

struct Sized<'a, const PANELS: usize, const VECTORS: usize>(&'a Pass<'a>);

impl<const PANELS: usize, const VECTORS: usize> Routine for Sized<'_, PANELS, VECTORS> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Pass { gemm, starts, masks, slab, first_column } = *self.0;
        let (tail, depth, width) = (*gemm.tail, gemm.weights.packing.depth, VECTORS * V::LANES);
        let (out, out_stride) = (gemm.out.start.wrapping_add(first_column), gemm.out.stride);
        let first = gemm.weights.data.as_ptr().wrapping_add(first_column * depth + slab.first_k * width);
        let panels: [_; PANELS] = std::array::from_fn(|panel| first.wrapping_add(panel * width * depth));
        let finishes = slab.first_k + slab.len == depth;
        // The rows share the job of fetching the next slab, which after the last is in the next panels.
        let mut ahead = slab.len * width + if finishes { (PANELS - 1) * width * depth } else { 0 };
        let (limit, share) =
            (ahead + slab_depth::<V>() * width, (slab.len * width / CACHE_LINE).div_ceil(starts.len()));

        for (row, (&start, &mask)) in starts.iter().zip(masks).enumerate() {
            let mut sums = [[V::splat(0.0); VECTORS]; PANELS];
            macro_rules! each {
                (|$sum:ident, $at:ident| $body:expr) => {
                    for panel in 0..PANELS {
                        for vector in 0..VECTORS {
                            let ($sum, $at) = (&mut sums[panel][vector], panel * width + vector * V::LANES);
                            $body;
                        }
                    }
                };
            }
            for _ in 0..if ahead < limit { share } else { 0 } {
                panels.iter().for_each(|panel| prefetch(panel.wrapping_add(ahead)));
                ahead += CACHE_LINE;
            }
            if let (Some(residual), true) = (tail.residual, finishes) {
                for at in (0..PANELS * width).step_by(CACHE_LINE) {
                    prefetch(
                        residual.data.as_ptr().wrapping_add((row + 2) * residual.stride + first_column + at),
                    );
                }
            }
            // SAFETY: the panels are whole, and the mask has no bit beyond the slab.
            unsafe {
                let (x, out, mut left) = (start.add(slab.offset), out.add(row * out_stride), mask);
                if slab.first_k > 0 {
                    each!(|sum, at| *sum = V::load(out.add(at)));
                } else if let Some(bias) = tail.bias {
                    each!(|sum, at| *sum = V::load(bias.as_ptr().add(first_column + at)));
                }
                while left != 0 {
                    let k = left.trailing_zeros() as usize;
                    let element = V::splat(*x.add(k));
                    for panel in 0..PANELS {
                        for vector in 0..VECTORS {
                            let weights = V::load(panels[panel].add(k * width + vector * V::LANES));
                            sums[panel][vector] = element.mul_add(weights, sums[panel][vector]);
                        }
                    }
                    left &= left - 1;
                }
                if finishes {
                    if let Some(residual) = tail.residual {
                        let start = residual.data.as_ptr().add(row * residual.stride + first_column);
                        each!(|sum, at| *sum = *sum + V::load(start.add(at)));
                    }
                    tail.store(
                        &sums,
                        #[inline(always)]
                        |panel, vector, sum| sum.store(out.add(panel * width + vector * V::LANES)),
                    );
                } else {
                    each!(|sum, at| sum.store(out.add(at)));
                }
            }
        }
    }
}
