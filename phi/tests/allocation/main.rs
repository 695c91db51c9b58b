//! What the reference kernels allocate, as seen by a global allocator that counts and that can refuse.

mod allocator;
mod arrays;
mod cases;
mod exhaustion;
