//! Tests of what all operators have in common.

mod identity;
