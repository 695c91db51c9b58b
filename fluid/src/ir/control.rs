//! Loops and branches.

use std::fmt;

use phi::ops::{PerResult, Shapes};
use phi::shape::{NoShape, Shape};
use phi::{DType, DenseTensor, Fact, Op, Result, bail, enforce, enforce_eq};

use super::Graph;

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

    /// For each result, the two tensors that it may be.
    fn alternatives(&self) -> Result<Vec<[&Fact; 2]>> {
        let (first, last) = (&self.blocks[0], &self.blocks[self.blocks.len() - 1]);
        let (these, those) = match self.is_loop() {
            true => (first.inputs.get(..last.outputs.len().wrapping_sub(1)), last.outputs.get(1..)),
            false => (Some(&first.outputs[..]), Some(&last.outputs[..])),
        };
        let Some((these, those)) = these.zip(those).filter(|(these, those)| these.len() == those.len())
        else {
            bail!(InvalidArgument, "a block yields the wrong number of values")
        };
        Ok(these.iter().zip(those).map(|(this, that)| [&first[this.1].fact, &last[that.1].fact]).collect())
    }
}

impl Op for Control {
    fn name(&self) -> &'static str {
        if self.is_loop() { "while" } else { "if" }
    }

    fn dtypes(&self, _: &[DType]) -> Result<PerResult<DType>> {
        let dtype = |[this, that]: [&Fact; 2]| {
            enforce_eq!(that.dtype, this.dtype, InvalidArgument, "a block yields the wrong type");
            // A block is compiled for the ranks of its inputs.
            let is_stable = !self.is_loop() || this.rank().is_none() || this.rank() == that.rank();
            enforce!(is_stable, InvalidArgument, "a loop turns {this} into {that}");
            Ok(this.dtype)
        };
        self.alternatives()?.into_iter().map(dtype).collect()
    }

    fn shapes(&self, _: &[&Fact]) -> Shapes {
        let rank = |[this, that]: [&Fact; 2]| {
            this.rank().filter(|_| this.rank() == that.rank()).ok_or(NoShape::Unranked)
        };
        self.alternatives()?.into_iter().map(|pair| Ok(Shape::from_elem(None, rank(pair)?))).collect()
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
