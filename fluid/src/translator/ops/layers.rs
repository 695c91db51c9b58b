//! Matrix products and embeddings.

use phi::ops::{Embedding, Flatten, MatMul, Scale};
use phi::{Result, enforce};

use super::{Import, SourceOp};

/// How a table's gradient is stored and served, which does not change its value.
pub(super) const SPARSE_HINTS: &[&str] = &[
    "sparse",
    "is_sparse",
    "is_distributed",
    "remote_prefetch",
    "trainer_id",
    "epmap",
    "height_sections",
    "slot",
    "table_names",
];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(matmul).pir(&["matmul", "bmm"]).legacy(&["matmul_v2", "matmul", "bmm"], &["X", "Y"]),
    Import::new(mul).legacy(&["mul"], &["X", "Y"]),
    Import::new(embedding)
        .pir(&["embedding"])
        .legacy(&["lookup_table_v2"], &["Ids", "W"])
        .ignoring(SPARSE_HINTS),
];

pub(super) fn transposes(op: &mut SourceOp) -> Result<[bool; 2]> {
    Ok([
        op.attr_or("transpose_x|trans_x|transpose_X", false)?,
        op.attr_or("transpose_y|trans_y|transpose_Y", false)?,
    ])
}

fn matmul(op: &mut SourceOp) -> Result<()> {
    let (operands, transpose) = (op.inputs::<2>()?, transposes(op)?);
    let product = op.push(MatMul { transpose, ..MatMul::default() }, &operands)?;
    match op.attr_or("alpha", 1.0)? {
        1.0 => op.bind(0, &[product]),
        scale => op.emit(Scale { scale, bias: 0.0 }, &[product]),
    }
}

/// The fully connected layer of Paddle 1, which sums over all the trailing axes of its input.
fn mul(op: &mut SourceOp) -> Result<()> {
    let (x, weights, first) = (op.input(0)?, op.input(1)?, op.attr_or("x_num_col_dims", 1)?);
    let is_matrix = op.rank(weights)? == 2 && op.attr_or("y_num_col_dims", 1_i64)? == 1;
    enforce!(is_matrix, Unimplemented, "the right operand is not a plain matrix");
    let rows = op.push(Flatten { first, last: -1 }, &[x])?;
    op.emit(MatMul::default(), &[rows, weights])
}

pub(super) fn lookup(op: &mut SourceOp) -> Result<Embedding> {
    Ok(Embedding { padding: Some(op.attr_or("padding_idx", -1)?).filter(|&index| index != -1), shard: None })
}

fn embedding(op: &mut SourceOp) -> Result<()> {
    let ([ids, table], lookup) = (op.inputs()?, lookup(op)?);
    op.emit(lookup, &[table, ids])
}
