//! The passes, and the order in which they run.
//!
//! Most are lists of local rules, applied by one linear [`sweep`]. A sweep also folds constants and removes
//! dead code as it goes, so that a rule never has to look past either.

mod affine;
mod attention;
mod chain;
mod common;
mod fuse;
mod layout;
mod linear;
mod product;
mod pyramid;
mod rewriter;
mod simplify;
mod stack;
#[cfg(test)]
mod tests;

use phi::{Context, Result};
pub(crate) use product::split_bias;
use rewriter::sweep;

use crate::ir::Graph;
use crate::lower::Target;
use crate::placement;

pub(crate) struct Pass {
    pub name: &'static str,
    /// Whether it only makes the program faster.
    is_optional: bool,
    run: fn(&mut Graph, &Target) -> Result<()>,
}

/// A placed node keeps its kernel. So an accelerator that takes epilogues gets them before placement, and the
/// CPU's passes come after it.
pub(crate) const PIPELINE: &[Pass] = &[
    Pass { name: "simplify", is_optional: true, run: |graph, _| sweep(graph, &[simplify::RULES]) },
    Pass { name: "cse", is_optional: true, run: |graph, _| common::merge_common_subexpressions(graph) },
    Pass {
        name: "affine",
        is_optional: true,
        run: |graph, _| sweep(graph, &[simplify::RULES, affine::RULES]),
    },
    Pass {
        name: "epilogue",
        is_optional: true,
        run: |graph, target| {
            if chain::can_fuse(target) { sweep(graph, &[simplify::RULES, fuse::RULES]) } else { Ok(()) }
        },
    },
    Pass { name: "place", is_optional: false, run: placement::place },
    Pass { name: "chain", is_optional: true, run: chain::join },
    Pass { name: "layout", is_optional: true, run: |graph, _| layout::choose(graph) },
    Pass {
        name: "linear",
        is_optional: true,
        run: |graph, _| sweep(graph, &[linear::RULES, pyramid::RULES]),
    },
    Pass {
        name: "fuse",
        is_optional: true,
        run: |graph, _| sweep(graph, &[simplify::RULES, fuse::RULES, attention::RULES, layout::FINAL_RULES]),
    },
    Pass { name: "stack", is_optional: true, run: |graph, _| sweep(graph, &[stack::RULES]) },
    Pass { name: "order", is_optional: true, run: placement::order },
];

/// Runs passes. A debug build verifies the graph after each.
pub(crate) fn run(graph: &mut Graph, passes: &[Pass], target: &Target) -> Result<()> {
    for pass in passes.iter().filter(|pass| target.optimize || !pass.is_optional) {
        (pass.run)(graph, target)?;
        if cfg!(debug_assertions) {
            graph.verify().context(|| format!("after the pass {}", pass.name))?;
        }
    }
    Ok(())
}
