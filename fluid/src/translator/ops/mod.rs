//! The import of each operator. A missing attribute takes the default of Paddle's operator, which is often
//! not that of its Python function.

mod activation;
mod arithmetic;
mod arrays;
mod collective;
mod complex;
mod control;
mod conv;
mod create;
mod device;
mod einsum;
mod embedding;
mod gradient;
mod index;
mod layers;
mod lists;
mod loss;
mod maths;
mod matrix;
mod normalize;
mod normalize_gradient;
mod optimizer;
mod padding;
mod patches;
mod pool;
mod priors;
mod products;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod regions;
mod resize;
mod shape;
mod shuffle;
mod sort;
mod warp;
mod window;

use super::import::Import;

pub(super) const IMPORTS: &[&[Import]] = &[
    activation::IMPORTS,
    arithmetic::IMPORTS,
    arrays::IMPORTS,
    collective::IMPORTS,
    complex::IMPORTS,
    control::IMPORTS,
    conv::IMPORTS,
    create::IMPORTS,
    device::IMPORTS,
    einsum::IMPORTS,
    embedding::IMPORTS,
    gradient::IMPORTS,
    index::IMPORTS,
    layers::IMPORTS,
    lists::IMPORTS,
    loss::IMPORTS,
    maths::IMPORTS,
    matrix::IMPORTS,
    normalize::IMPORTS,
    normalize_gradient::IMPORTS,
    optimizer::IMPORTS,
    padding::IMPORTS,
    patches::IMPORTS,
    pool::IMPORTS,
    priors::IMPORTS,
    products::IMPORTS,
    quantize::IMPORTS,
    random::IMPORTS,
    recurrent::IMPORTS,
    reduce::IMPORTS,
    regions::IMPORTS,
    resize::IMPORTS,
    shape::IMPORTS,
    shuffle::IMPORTS,
    sort::IMPORTS,
    warp::IMPORTS,
];
