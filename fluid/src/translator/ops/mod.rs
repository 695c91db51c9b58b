//! The import of each operator. A missing attribute takes the default of Paddle's operator, which is often
//! not that of its Python function.

mod activation;
mod arithmetic;
mod collective;
mod control;
mod create;
mod device;
mod gradient;
mod image;
mod layers;
mod lists;
mod loss;
mod normalize;
mod optimizer;
mod reduce;
mod shape;

use super::{Import, SourceOp};

pub(super) const IMPORTS: [&[Import]; 15] = [
    activation::IMPORTS,
    arithmetic::IMPORTS,
    collective::IMPORTS,
    control::IMPORTS,
    create::IMPORTS,
    device::IMPORTS,
    gradient::IMPORTS,
    image::IMPORTS,
    layers::IMPORTS,
    lists::IMPORTS,
    loss::IMPORTS,
    normalize::IMPORTS,
    optimizer::IMPORTS,
    reduce::IMPORTS,
    shape::IMPORTS,
];

/// The import of an operator whose only operand is its first.
fn apply(op: &mut SourceOp, meaning: impl phi::Op) -> phi::Result<()> {
    let x = op.input(0)?;
    op.emit(meaning, &[x])
}
