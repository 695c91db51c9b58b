//! Matrix products, embeddings and normalisation.

use phi::ops::{BatchNorm, Embedding, Flatten, LayerNorm, MatMul, Scale};
use phi::{Layout, Result, enforce};

use super::{Import, SourceOp};

pub(super) const IMPORTS: &[Import] = &[
    Import::new(matmul).pir(&["matmul", "bmm"]).legacy(&["matmul_v2", "matmul", "bmm"], &["X", "Y"]),
    Import::new(mul).legacy(&["mul"], &["X", "Y"]),
    Import::new(embedding).pir(&["embedding"]).legacy(&["lookup_table_v2"], &["Ids", "W"]).ignoring(&[
        "sparse",
        "is_sparse",
        "is_distributed",
        "remote_prefetch",
        "trainer_id",
    ]),
    Import::new(batch_norm)
        .pir(&["batch_norm", "batch_norm_"])
        .legacy(&["batch_norm"], &["X", "Mean", "Variance", "Scale", "Bias"])
        .outputs(&["Y"])
        .ignoring(&["momentum"]),
    Import::new(layer_norm)
        .pir(&["layer_norm"])
        .legacy(&["layer_norm"], &["X", "Scale", "Bias"])
        .outputs(&["Y"]),
];

fn matmul(op: &mut SourceOp) -> Result<()> {
    let transpose = [
        op.attr_or("transpose_x|trans_x|transpose_X", false)?,
        op.attr_or("transpose_y|trans_y|transpose_Y", false)?,
    ];
    let operands = [op.input(0)?, op.input(1)?];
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

fn embedding(op: &mut SourceOp) -> Result<()> {
    let (ids, table) = (op.input(0)?, op.input(1)?);
    let padding = Some(op.attr_or("padding_idx", -1)?).filter(|&index| index != -1);
    op.emit(Embedding { padding }, &[table, ids])
}

fn batch_norm(op: &mut SourceOp) -> Result<()> {
    let is_test = op.attr_or("is_test", false)? & !op.attr_or("trainable_statistics", false)?;
    let is_frozen = op.attr_or("use_global_stats", false)?;
    enforce!(is_test || is_frozen, Unimplemented, "the batch norm is in training mode");
    let (epsilon, layout) =
        (op.attr_or("epsilon", 1e-5)?, op.attr_or("data_format|data_layout", Layout::Nchw)?);
    let operands = [op.input(0)?, op.input(1)?, op.input(2)?, op.input(3)?, op.input(4)?];
    op.emit(BatchNorm { epsilon, layout }, &operands)
}

fn layer_norm(op: &mut SourceOp) -> Result<()> {
    let (x, scale, shift) = (op.input(0)?, op.optional_input(1)?, op.optional_input(2)?);
    let (axis, epsilon) = (op.attr_or("begin_norm_axis", 1)?, op.attr_or("epsilon", 1e-5)?);
    let operands: Vec<_> = [Some(x), scale, shift].into_iter().flatten().collect();
    op.emit(LayerNorm { axis, epsilon, scale: scale.is_some(), shift: shift.is_some() }, &operands)
}
