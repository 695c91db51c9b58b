//! Shapes, whole or partly known, and the arithmetic that shape rules share.
//!
//! One rule per operator serves both loading, when most extents are unknown, and each call.

mod extents;
mod fact;
mod layout;

pub(crate) use extents::unify_all;
pub use extents::{
    Dim, Dims, MAX_RANK, PerAxis, Shape, Show, around, axis, broadcast, byte_size, product, unify,
};
pub use fact::{Fact, NoShape};
pub use layout::Layout;
pub(crate) use layout::channels_last_axis;
