//! Attention, with its operands stored in every order that the kernel takes.

use phi::DenseTensor;
use phi::ops::{Attention, Transpose};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::check::{Case, SUM};
use crate::cases::{noise, seeded};

/// The transpose for an operand that is stored with its tokens before its heads, or else as it is needed.
fn order(has_tokens_first: bool) -> Transpose {
    Transpose(if has_tokens_first { Attention::EXCHANGE.into() } else { vec![0, 1, 2, 3] })
}

/// A random operand that has the extents `wanted` once it is transposed by `order`.
fn operand(wanted: [usize; 4], order: &Transpose, size: f32) -> DenseTensor {
    let mut stored = [0; 4];
    for (&axis, extent) in order.0.iter().zip(wanted) {
        stored[axis] = extent;
    }
    noise(&stored, size)
}

/// A random mask for scores of these extents. It broadcasts along each leading axis that is not `kept`.
fn mask(mut dims: [usize; 4], kept: [bool; 3]) -> DenseTensor {
    for (extent, is_kept) in dims.iter_mut().zip(kept) {
        if !is_kept {
            *extent = 1;
        }
    }
    noise(&dims, 3.0)
}

/// Attention whose queries, keys and values are one operand.
fn joined(dims: [usize; 4], tokens_first: bool, mask_axes: Option<[bool; 3]>) -> Case {
    let [batch, heads, tokens, depth] = dims;
    let mut inputs = vec![noise(&[batch, tokens, 3 * heads, depth], 1.0)];
    if let Some(kept) = mask_axes {
        inputs.push(mask([batch, heads, tokens, tokens], kept));
    }
    Case::new(Attention { scale: 0.3, orders: [true; 3].map(order), tokens_first, is_joined: true }, inputs)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn separate_operands(
        [batch, heads, queries, keys, depth, channels] in [1..3_usize, 1..5, 1..70, 1..40, 1..20, 1..40],
        is_decoding: bool,
        stores_tokens_first: [bool; 3],
        tokens_first: bool,
        has_transposed_keys: bool,
        shares_keys: bool,
        mask_axes in prop::option::of(any::<[bool; 3]>()),
    ) {
        let queries = if is_decoding { 1 + queries % 3 } else { queries };
        let mut orders = stores_tokens_first.map(order);
        if has_transposed_keys {
            orders[1].0.swap(2, 3);
        }
        let key_heads = if shares_keys { 1 } else { heads };
        let mut inputs = vec![
            operand([batch, heads, queries, depth], &orders[0], 1.0),
            operand([batch, key_heads, keys, depth], &orders[1], 2.0),
            operand([batch, key_heads, keys, channels], &orders[2], 3.0),
        ];
        if let Some(kept) = mask_axes {
            inputs.push(mask([batch, heads, queries, keys], kept));
        }
        Case::new(Attention { scale: 0.3, orders, tokens_first, is_joined: false }, inputs).agrees_within(SUM)?;
    }

    #[test]
    fn one_joined_operand(
        dims in [1..3_usize, 1..5, 1..70, 1..20],
        tokens_first: bool,
        mask_axes in prop::option::of(any::<[bool; 3]>()),
    ) {
        joined(dims, tokens_first, mask_axes).agrees_within(SUM)?;
    }
}

/// The work is divided by tokens, by heads and by images in turn.
#[test]
fn large_attention_divides() -> TestCaseResult {
    for dims in [[1, 3, 200, 32], [3, 12, 70, 16], [70, 3, 40, 15]] {
        for tokens_first in [false, true] {
            joined(dims, tokens_first, Some([true, false, true])).divides_between(16)?;
        }
    }
    Ok(())
}
