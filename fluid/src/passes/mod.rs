//! The passes over a graph, in a folder for each phase. [`crate::compile`] has their order.
//!
//! Most are lists of local rules, which [`rewriter::apply_rules`] applies in one walk over the graph.

pub(crate) mod assign;
mod gemm_like;
pub(crate) mod optimise;
mod rewriter;
pub(crate) mod simplify;
#[cfg(test)]
mod tests;
