//! Imports of operators that decode sequences of tags or tokens.

use phi::Result;
use phi::ops::{GatherTree, Viterbi};

use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(viterbi_decode)
        .both(&["viterbi_decode"], &["Input", "Transition", "Length"])
        .outputs(&["Scores", "Path"]),
    Import::new(gather_tree).both(&["gather_tree"], &["Ids", "Parents"]),
];

/// The best path of tags through each sequence of `[batch, steps, tags]` emission scores, and its score.
fn viterbi_decode(op: &mut SourceOp) -> Result<()> {
    let [emissions, transitions, lengths] = op.inputs()?;
    let has_ends = op.attr_or("include_bos_eos_tag", true)?;
    op.emit_each(Viterbi { has_ends }, &[emissions, transitions, lengths])
}

/// Follows the parents of a beam search back from its last step. All tensors are `[steps, batch, beams]`.
fn gather_tree(op: &mut SourceOp) -> Result<()> {
    let [ids, parents] = op.inputs()?;
    op.emit(GatherTree, &[ids, parents])
}
