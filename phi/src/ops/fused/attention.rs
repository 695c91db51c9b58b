//! Scaled dot-product attention as one operator. Only a pass creates it.

use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::{floats, one};
use crate::ops::{Binary, MatMul, Op, PerResult, Scale, Sections, Shapes, Softmax, Split, Transpose};
use crate::{DType, DenseTensor, Fact, Result};

/// `softmax(scale * queries * keys' + mask) * values`, for tensors of `[batch, heads, tokens, channels]`.
///
/// Operands: the queries, keys and values, and perhaps a mask. All of them broadcast.
#[derive(Clone, Debug)]
pub struct Attention {
    #[allow(missing_docs)]
    pub scale: f32,
    /// The transposes that bring the queries, keys and values into that order.
    pub orders: [Transpose; 3],
    /// Whether the result has its tokens before its heads.
    pub tokens_first: bool,
    /// Whether the queries, keys and values are one operand, as thirds of its third axis.
    pub is_joined: bool,
}

compare_attributes!(Attention: Self { scale as bits, orders, tokens_first, is_joined });

impl Attention {
    /// The transpose that exchanges heads and tokens.
    pub const EXCHANGE: [usize; 4] = [0, 2, 1, 3];

    /// The mask among the operands.
    pub fn mask_in<T: Copy>(&self, inputs: &[T]) -> Option<T> {
        inputs.get(if self.is_joined { 1 } else { 3 }).copied()
    }

    /// The operators that it stands for, applied to facts or to tensors.
    fn compose<T>(&self, inputs: &[&T], apply: impl Fn(&dyn Op, &[&T]) -> Result<PerResult<T>>) -> Result<T> {
        let only = |op: &dyn Op, inputs: &[&T]| Ok::<_, crate::Error>(apply(op, inputs)?.swap_remove(0));
        let thirds =
            self.is_joined.then(|| apply(&Split { axis: 2, sections: Sections::Equal(3) }, &inputs[..1]));
        let thirds = thirds.transpose()?;
        let operand = |i: usize| {
            only(&self.orders[i], &[thirds.as_ref().map_or_else(|| inputs[i], |thirds| &thirds[i])])
        };
        let scores =
            only(&MatMul { transpose: [false, true], ..MatMul::default() }, &[&operand(0)?, &operand(1)?])?;
        let mut scores = only(&Scale { scale: self.scale.into(), bias: 0.0 }, &[&scores])?;
        if let Some(mask) = self.mask_in(inputs) {
            scores = only(&Binary::Add, &[&scores, mask])?;
        }
        let shares = only(&Softmax { axis: -1, log: false }, &[&scores])?;
        let mixed = only(&MatMul::default(), &[&shares, &operand(2)?])?;
        if self.tokens_first { only(&Transpose(Self::EXCHANGE.into()), &[&mixed]) } else { Ok(mixed) }
    }
}

impl Op for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(self.compose(inputs, |op, inputs| op.infer(inputs))?.with_rank(4, "the result")?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        self.compose(inputs, |op, inputs| op.evaluate(inputs))?.cast_into(&mut outputs[0])
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        let [keys, values] =
            [1, 2].map(|i| self.orders[i].permute(inputs[if self.is_joined { 0 } else { i }].dims()));
        keys[2] as f64 * (1.0 + keys[3] as f64 / values[3].max(1) as f64)
    }
}
