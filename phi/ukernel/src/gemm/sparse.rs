//! Products that skip the zeros of their left operand, which after a ReLU are half of it or more.
//!
//! A tile is one row times several panels. Each element that is not zero costs one multiply-add per vector,
//! straight from the first-level cache, which holds a thin slab of those panels while all rows pass by. The
//! terms that remain are added in the dense tile's order, so the sums are the same whichever runs.

use super::operands::Operands;
use crate::simd::{CACHE_LINE, Routine, Vector, for_each_vector, prefetch};

/// The fewest vectors of sums in a tile. Fewer would wait on the latency of a multiply-add.
const MIN_VECTORS: usize = 6;
/// The most vectors of sums in a tile, which is what fits the registers.
const MAX_VECTORS: usize = 12;
/// The bytes of weights in a slab of the widest tile.
const SLAB_BYTES: usize = 24 << 10;
/// What a tile costs beyond its steps, in steps: it moves its sums, and the end of its loop is mispredicted.
const TILE_COST: usize = 9;
/// The number of rows that are looked at to tell whether skipping pays.
const SAMPLES: usize = 8;

/// The most elements of a row in one slab. Each takes one bit of a mask.
const fn slab_depth<V: Vector>() -> usize {
    let fitting = SLAB_BYTES / (MAX_VECTORS * V::LANES * size_of::<f32>());
    if fitting < 64 { fitting } else { 64 }
}

/// A run of elements in every row of the left operand, and the rows of the weights that they multiply.
#[derive(Clone, Copy)]
struct Slab {
    /// The distance of the run from the start of its row.
    offset: usize,
    /// The first row of the weights.
    first_k: usize,
    len: usize,
}

/// Cuts each segment of the left operand into slabs of at most `depth` elements.
fn slabs(operands: &Operands, depth: usize) -> impl Iterator<Item = Slab> {
    let segment_len = operands.segment_len;
    operands.rows.segments.iter().enumerate().flat_map(move |(segment, &offset)| {
        (0..segment_len).step_by(depth).map(move |at| Slab {
            offset: offset + at,
            first_k: segment * segment_len + at,
            len: depth.min(segment_len - at),
        })
    })
}

/// Computes the columns of all full panels if enough of the left operand is zero. Returns how many it computed.
///
/// # Safety
/// It writes the result through a shared reference, so nothing else may be using that.
#[inline(always)]
pub(super) unsafe fn multiply_if_sparse<V: Vector>(operands: &Operands) -> usize {
    let Operands { weights, epilogue, out, .. } = operands;
    let panel_width = weights.packing.panel_width;
    let vectors = panel_width / V::LANES;
    let panels = out.columns / panel_width;
    let is_allowed = weights.may_skip_zeros && !operands.accumulates;
    let fills_tiles =
        vectors > 1 && panels * vectors >= MIN_VECTORS && operands.segment_len >= slab_depth::<V>();
    if !(is_allowed && fills_tiles && is_sparse::<V>(operands)) {
        return 0;
    }
    let Some(Nonzeros { starts, slabs, masks }) = Nonzeros::find::<V>(operands) else { return 0 };

    // The panels go in groups that are about equally wide, and each group is one tile across.
    let groups = panels.div_ceil(MAX_VECTORS / vectors);
    let mut done_panels = 0;
    for group in 0..groups {
        let group_panels = (panels - done_panels).div_ceil(groups - group);
        let first_column = done_panels * panel_width;
        for (&slab, masks) in slabs.iter().zip(masks.chunks_exact(starts.len())) {
            let pass = Pass { operands, starts: &starts, masks, slab, first_column };
            // SAFETY: the panels are full, and the masks are those of this slab.
            unsafe { pass.run::<V>(group_panels, vectors) }
        }
        let stored = out.start.wrapping_add(first_column);
        // SAFETY: the block is the one that the tiles stored.
        unsafe { epilogue.after_store::<V>(stored, out.rows, group_panels * panel_width, out.stride) }
        done_panels += group_panels;
    }
    panels * panel_width
}

/// Estimates from a few rows whether skipping zeros is faster than the dense product.
#[inline(always)]
fn is_sparse<V: Vector>(operands: &Operands) -> bool {
    let rows = operands.out.rows;
    let mut sparse_cost = 0;
    let mut dense_cost = 0;
    for row in (0..rows).step_by(rows.div_ceil(SAMPLES)) {
        let start = operands.rows.start(row);
        for slab in slabs(operands, slab_depth::<V>()) {
            // SAFETY: the operands were checked, and a slab is inside its row.
            let steps = unsafe { nonzero_mask::<V>(start, &slab) }.count_ones() as usize;
            // A sparse step costs an eighth more: it also loads its element, and loads are what limits it.
            sparse_cost += steps + steps / 8 + TILE_COST;
            dense_cost += slab.len;
        }
        // Most operands have no zeros, and show it at once.
        if row == 0 && sparse_cost > dense_cost + dense_cost / 6 {
            break;
        }
    }
    sparse_cost < dense_cost
}

/// Where the left operand is not zero.
struct Nonzeros {
    /// The address of each row.
    starts: Vec<*const f32>,
    slabs: Vec<Slab>,
    /// A [mask](nonzero_mask) for each row in the first slab, then for each row in the second, and so on.
    masks: Vec<u64>,
}

impl Nonzeros {
    /// Scans the left operand. Gives nothing if memory is short, since the dense product needs none.
    #[inline(always)]
    fn find<V: Vector>(operands: &Operands) -> Option<Self> {
        let rows = operands.out.rows;
        let slab_count = operands.rows.segments.len() * operands.segment_len.div_ceil(slab_depth::<V>());
        let mut found = Self { starts: Vec::new(), slabs: Vec::new(), masks: Vec::new() };
        found.starts.try_reserve_exact(rows).ok()?;
        found.slabs.try_reserve_exact(slab_count).ok()?;
        found.masks.try_reserve_exact(slab_count * rows).ok()?;

        found.starts.extend((0..rows).map(|row| operands.rows.start(row)));
        found.slabs.extend(slabs(operands, slab_depth::<V>()));
        found.masks.resize(slab_count * rows, 0);
        for (row, &start) in found.starts.iter().enumerate() {
            for (index, slab) in found.slabs.iter().enumerate() {
                // SAFETY: the operands were checked, and a slab is inside its row.
                found.masks[index * rows + row] = unsafe { nonzero_mask::<V>(start, slab) };
            }
        }
        Some(found)
    }
}

/// Gives a bit for each element of a row's slab that is not zero.
///
/// # Safety
/// The slab must be readable in the row that starts at `row`.
#[inline(always)]
unsafe fn nonzero_mask<V: Vector>(row: *const f32, slab: &Slab) -> u64 {
    let mut bits = 0;
    for_each_vector::<V>(
        slab.len,
        #[inline(always)]
        |at, lanes| {
            // SAFETY: `lanes` stay inside the slab.
            let elements = unsafe { lanes.load(row.add(slab.offset + at)) };
            bits |= elements.nonzero_lanes() << at;
        },
    );
    bits
}

/// The product of all rows with one slab of a group of panels.
struct Pass<'a> {
    operands: &'a Operands<'a>,
    /// The address of each row.
    starts: &'a [*const f32],
    /// Each row's mask for this slab.
    masks: &'a [u64],
    slab: Slab,
    first_column: usize,
}

impl Pass<'_> {
    /// Calls the instance for this many panels of this many vectors.
    ///
    /// # Safety
    /// That many full panels must start at the first column, and the masks must be those of the slab.
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, panels: usize, vectors: usize) {
        // Each entry is the vectors in a panel, and then the numbers of such panels that make a tile.
        macro_rules! instances {
            ($($vectors:literal: $($panels:literal)*;)*) => {$($(
                if const { V::TILE_ROWS.len() >= $vectors } && panels == $panels && vectors == $vectors {
                    return V::enter(&Instance::<$panels, $vectors>(self));
                }
            )*)*};
        }
        // SAFETY: the caller vouches for this many panels.
        unsafe {
            instances! {
                2: 3 4 5 6;
                3: 2 3 4;
                4: 2 3;
            }
        }
        unreachable!("no tile of {panels} panels")
    }
}

/// The code for a pass over `PANELS` panels that are each `VECTORS` vectors wide.
struct Instance<'a, const PANELS: usize, const VECTORS: usize>(&'a Pass<'a>);

impl<const PANELS: usize, const VECTORS: usize> Routine for Instance<'_, PANELS, VECTORS> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // These are local copies, which the compiler knows that no store can change.
        let Self(&Pass { operands, starts, masks, slab, first_column }) = *self;
        let epilogue = *operands.epilogue;
        let depth = operands.weights.packing.depth;
        let width = VECTORS * V::LANES;
        let out = operands.out.start.wrapping_add(first_column);
        let out_stride = operands.out.stride;

        let first_weight =
            operands.weights.data.as_ptr().wrapping_add(first_column * depth + slab.first_k * width);
        let panels: [_; PANELS] =
            std::array::from_fn(|panel| first_weight.wrapping_add(panel * width * depth));
        let is_last_slab = slab.first_k + slab.len == depth;

        // The rows share the job of prefetching the next slab, which after the last one is in the next group of
        // panels. `ahead` is an offset from each of `panels`.
        let mut ahead = slab.len * width + if is_last_slab { (PANELS - 1) * width * depth } else { 0 };
        let ahead_end = ahead + slab_depth::<V>() * width;
        let prefetches_per_row = (slab.len * width / CACHE_LINE).div_ceil(starts.len());

        for (row, (&start, &mask)) in starts.iter().zip(masks).enumerate() {
            let mut sums = [[V::splat(0.0); VECTORS]; PANELS];
            // Visits each sum together with its first column in the tile.
            macro_rules! each_sum {
                (|$sum:ident, $at:ident| $body:expr) => {
                    for panel in 0..PANELS {
                        for vector in 0..VECTORS {
                            let $sum = &mut sums[panel][vector];
                            let $at = panel * width + vector * V::LANES;
                            $body;
                        }
                    }
                };
            }
            if ahead < ahead_end {
                for _ in 0..prefetches_per_row {
                    for panel in &panels {
                        prefetch(panel.wrapping_add(ahead));
                    }
                    ahead += CACHE_LINE;
                }
            }
            if let Some(residual) = epilogue.residual
                && is_last_slab
            {
                let two_rows_on =
                    residual.data.as_ptr().wrapping_add((row + 2) * residual.stride + first_column);
                for at in (0..PANELS * width).step_by(CACHE_LINE) {
                    prefetch(two_rows_on.wrapping_add(at));
                }
            }
            // SAFETY: the panels are full, and the mask has no bit beyond the slab.
            unsafe {
                let elements = start.add(slab.offset);
                let out = out.add(row * out_stride);
                if slab.first_k > 0 {
                    each_sum!(|sum, at| *sum = V::load(out.add(at)));
                } else if let Some(bias) = epilogue.bias {
                    each_sum!(|sum, at| *sum = V::load(bias.as_ptr().add(first_column + at)));
                }
                let mut remaining = mask;
                while remaining != 0 {
                    let k = remaining.trailing_zeros() as usize;
                    let element = V::splat(*elements.add(k));
                    for panel in 0..PANELS {
                        for vector in 0..VECTORS {
                            let weights = V::load(panels[panel].add(k * width + vector * V::LANES));
                            sums[panel][vector] = element.mul_add(weights, sums[panel][vector]);
                        }
                    }
                    // This clears the lowest bit that is set.
                    remaining &= remaining - 1;
                }
                if is_last_slab {
                    if let Some(residual) = epilogue.residual {
                        let addends = residual.data.as_ptr().add(row * residual.stride + first_column);
                        each_sum!(|sum, at| *sum = *sum + V::load(addends.add(at)));
                    }
                    epilogue.store(
                        &sums,
                        #[inline(always)]
                        |panel, vector, sum| sum.store(out.add(panel * width + vector * V::LANES)),
                    );
                } else {
                    each_sum!(|sum, at| sum.store(out.add(at)));
                }
            }
        }
    }
}
