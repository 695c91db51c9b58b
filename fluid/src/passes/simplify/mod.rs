//! The simplify phase: rewrites that are good whatever the target is.

pub(super) mod affine;
pub(super) mod algebra;
mod cache;
mod cse;
mod variables;

pub(crate) use affine::fold_affine_steps;
pub(crate) use algebra::canonicalise;
pub(crate) use cache::put_cached_tokens_first;
pub(crate) use cse::merge_common_subexpressions;
pub(crate) use variables::drop_unread_variables;
