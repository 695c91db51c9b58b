//! The passes, and the order in which they run.
//!
//! Most are lists of local rules, applied by one linear [`sweep`]. A sweep also folds constants and removes
//! dead code as it goes, so that a rule never has to look past either.

mod affine;
mod common;
mod fuse;
mod layout;
mod product;
mod rewriter;
mod simplify;
#[cfg(test)]
mod tests;

use phi::{Context, Result};
use rewriter::sweep;

use crate::ir::Graph;

pub(crate) struct Pass {
    pub name: &'static str,
    run: fn(&mut Graph) -> Result<()>,
}

pub(crate) const PIPELINE: &[Pass] = &[
    Pass { name: "simplify", run: |graph| sweep(graph, &[simplify::RULES]) },
    Pass { name: "cse", run: common::merge_common_subexpressions },
    Pass { name: "affine", run: |graph| sweep(graph, &[simplify::RULES, affine::RULES]) },
    Pass { name: "layout", run: layout::choose },
    Pass { name: "fuse", run: |graph| sweep(graph, &[simplify::RULES, fuse::RULES]) },
];

/// Runs passes. A debug build verifies the graph after each.
pub(crate) fn run(graph: &mut Graph, passes: &[Pass]) -> Result<()> {
    for pass in passes {
        (pass.run)(graph)?;
        if cfg!(debug_assertions) {
            graph.verify().context(|| format!("after the pass {}", pass.name))?;
        }
    }
    Ok(())
}
