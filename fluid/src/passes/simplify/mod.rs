//! The simplify phase: rewrites that are good whatever the target is.

pub(super) mod affine;
pub(super) mod algebra;
mod cse;

pub(crate) use affine::fold_affine_steps;
pub(crate) use algebra::canonicalise;
pub(crate) use cse::merge_common_subexpressions;
