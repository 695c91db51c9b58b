//! The operator of loops and branches, which holds its blocks as graphs.

use std::fmt;

use phi::ops::{PerResult, Shapes};
use phi::shape::{NoShape, Shape};
use phi::{DType, DenseTensor, Fact, Op, Result, bail, enforce, enforce_eq};

use super::graph::{Graph, Node};

/// An operator whose first operand is a condition, and which runs blocks.
///
/// A block is closed: whatever it reads from outside is among its inputs. Those are the operands after the
/// condition, each block taking as many as it has in turn.
///
/// - With two blocks it is a branch, and gives the outputs of the first if the condition holds.
/// - With one it is a loop. The block's outputs are the next condition and the next values of its leading
///   inputs, which are the results once the condition fails.
pub(crate) struct Control {
    pub blocks: Vec<Graph>,
}

impl Control {
    pub fn is_loop(&self) -> bool {
        self.blocks.len() == 1
    }

    /// The body of a node that is a loop.
    pub fn loop_body(node: &Node) -> Option<&Graph> {
        let control = node.op.downcast::<Self>()?;
        if control.is_loop() { control.blocks.first() } else { None }
    }

    /// For each result, the two tensors that it may be.
    fn alternatives(&self) -> Result<Vec<Alternatives<'_>>> {
        let first_block = &self.blocks[0];
        let last_block = &self.blocks[self.blocks.len() - 1];
        // A loop gives its inputs if it never runs. Its first output is the condition, which is no result.
        let firsts = if self.is_loop() { &first_block.inputs } else { &first_block.outputs };
        let Some(seconds) = last_block.outputs.get(usize::from(self.is_loop())..) else {
            bail!(InvalidArgument, "a block yields the wrong number of values")
        };
        let counts_fit =
            if self.is_loop() { firsts.len() >= seconds.len() } else { firsts.len() == seconds.len() };
        enforce!(counts_fit, InvalidArgument, "a block yields the wrong number of values");

        let pairs = firsts.iter().zip(seconds).map(|(first, second)| Alternatives {
            first: &first_block[first.value].fact,
            second: &last_block[second.value].fact,
        });
        Ok(pairs.collect())
    }
}

/// What a result may be: the outputs of the two branches, or a loop's variable before and after a step.
struct Alternatives<'a> {
    first: &'a Fact,
    second: &'a Fact,
}

impl Op for Control {
    fn name(&self) -> &'static str {
        if self.is_loop() { "while" } else { "if" }
    }

    fn dtypes(&self, _: &[DType]) -> Result<PerResult<DType>> {
        let mut dtypes = PerResult::new();
        for Alternatives { first, second } in self.alternatives()? {
            enforce_eq!(second.dtype, first.dtype, InvalidArgument, "a block yields the wrong type");
            // A block is compiled for the ranks of its inputs.
            let is_stable = !self.is_loop() || first.rank().is_none() || first.rank() == second.rank();
            enforce!(is_stable, InvalidArgument, "a loop turns {first} into {second}");
            dtypes.push(first.dtype);
        }
        Ok(dtypes)
    }

    fn shapes(&self, _: &[&Fact]) -> Shapes {
        let mut shapes = PerResult::new();
        for Alternatives { first, second } in self.alternatives()? {
            let rank = first.ranked()?.len();
            if second.rank() != Some(rank) {
                return Err(NoShape::Unranked);
            }
            shapes.push(Shape::from_elem(None, rank));
        }
        Ok(shapes)
    }

    fn reference(&self, _: &[&DenseTensor], _: &mut [DenseTensor]) -> Result<()> {
        bail!(Fatal, "only an executor can run a block")
    }

    /// A block may print, and a loop may never end.
    fn has_effects(&self) -> bool {
        true
    }

    fn decides_shapes(&self) -> bool {
        true
    }

    fn reads_anywhere(&self) -> bool {
        true
    }
}

/// A loop or a branch has effects, so it is never merged with another, and equals only itself.
impl PartialEq for Control {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Control {}

impl std::hash::Hash for Control {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.blocks.len().hash(state);
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Control")
    }
}
