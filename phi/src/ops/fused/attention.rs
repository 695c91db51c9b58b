//! Scaled dot-product attention as one operator.

use crate::ops::identity::{bits, compare_attributes};
use crate::ops::rules::{floats, one};
use crate::ops::{Binary, MatMul, Op, PerResult, Scale, Sections, Shapes, Softmax, Split, Transpose};
use crate::{DType, DenseTensor, Fact, Result};

// The positions of the operands, and of their transposes in `Attention::orders`.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;

/// `softmax(scale * queries * keys' + mask) * values`, for tensors of `[batch, heads, tokens, channels]`.
///
/// Operands: the queries, keys and values, and perhaps a mask. All of them broadcast.
#[derive(Clone, Debug)]
pub struct Attention {
    /// The factor for the scores.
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

    /// Applies the operators that it stands for, to facts for the shape rule or to tensors for the kernel.
    fn compose<T>(&self, inputs: &[&T], apply: impl Fn(&dyn Op, &[&T]) -> Result<PerResult<T>>) -> Result<T> {
        let step = |op: &dyn Op, inputs: &[&T]| -> Result<T> { Ok(apply(op, inputs)?.swap_remove(0)) };
        let thirds;
        let operands = if self.is_joined {
            thirds = apply(&Split { axis: 2, sections: Sections::Equal(3) }, &inputs[..1])?;
            [&thirds[0], &thirds[1], &thirds[2]]
        } else {
            [inputs[0], inputs[1], inputs[2]]
        };
        let arranged = |operand: usize| step(&self.orders[operand], &[operands[operand]]);

        let times_transposed = MatMul { transpose: [false, true], ..MatMul::default() };
        let scores = step(&times_transposed, &[&arranged(QUERIES)?, &arranged(KEYS)?])?;
        let mut scores = step(&Scale { scale: self.scale.into(), bias: 0.0 }, &[&scores])?;
        if let Some(mask) = self.mask_in(inputs) {
            scores = step(&Binary::Add, &[&scores, mask])?;
        }
        let weights = step(&Softmax { axis: -1, log: false }, &[&scores])?;
        let mixed = step(&MatMul::default(), &[&weights, &arranged(VALUES)?])?;
        if self.tokens_first { step(&Transpose(Self::EXCHANGE.into()), &[&mixed]) } else { Ok(mixed) }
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
        let result = self.compose(inputs, |op, inputs| op.infer(inputs))?;
        one(result.with_rank(4, "the result")?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        self.compose(inputs, |op, inputs| op.evaluate(inputs))?.cast_into(&mut outputs[0])
    }

    fn multiply_adds(&self, inputs: &[&DenseTensor]) -> f64 {
        let arranged_dims = |operand: usize| {
            let tensor = if self.is_joined { inputs[0] } else { inputs[operand] };
            self.orders[operand].permute(tensor.dims())
        };
        let keys = arranged_dims(KEYS);
        let values = arranged_dims(VALUES);
        // An element takes one product per key, and shares the cost of the scores with the other channels.
        keys[2] as f64 * (1.0 + keys[3] as f64 / values[3].max(1) as f64)
    }
}
