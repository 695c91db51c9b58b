//! Matrix products and embeddings.

use phi::ops::{Embedding, MatMul, Scale, Unary};
use phi::{Result, bail};

use crate::ir::ValueId;
use crate::translator::geometry::extents;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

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
    "entry_config",
    "entry",
    "table_class",
    "grad_inplace",
];

pub(super) const IMPORTS: &[Import] = &[
    Import::new(matmul)
        .pir(&["matmul", "bmm", "mv", "legacy_matmul"])
        .legacy(&["matmul_v2", "matmul", "bmm", "mv"], &["X", "Y|Vec"]),
    Import::new(|op| mul(op).and_then(|y| op.give(y)))
        .pir(&["matmul_with_flatten"])
        .legacy(&["mul"], &["X", "Y"]),
    Import::new(fully_connected).both(&["fc"], &["Input", "W", "Bias"]),
    Import::new(linear).pir(&["linear_v2"]),
    Import::new(column_embedding).legacy(&["lookup_table"], &["Ids", "W"]).ignoring(SPARSE_HINTS),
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
fn mul(op: &mut SourceOp) -> Result<ValueId> {
    let ([x, weights], first, columns) = (
        op.inputs()?,
        op.attr_or("x_num_col_dims|in_num_col_dims", 1)?,
        op.attr_or("y_num_col_dims", 1_u32)?,
    );
    let (rows, columns) = (op.flatten(x, first, -1)?, i64::from(columns));
    if op.rank(weights)? == 2 && columns == 1 {
        return op.push(MatMul::default(), &[rows, weights]);
    }
    let matrix = op.flatten(weights, columns, -1).and_then(|weights| op.flatten(weights, 0, -2))?;
    let product = op.push(MatMul::default(), &[rows, matrix])?;
    let leading = op.shape_of(x).and_then(|shape| op.part(shape, 0, 0, first))?;
    let trailing = op.shape_of(weights).and_then(|shape| op.part(shape, 0, columns, i64::MAX))?;
    op.reshape_to(product, extents![leading, trailing])
}

fn with_bias(op: &mut SourceOp, product: ValueId) -> Result<ValueId> {
    op.optional_input(2)?.map_or(Ok(product), |bias| op.flat(bias).and_then(|bias| op.add(product, bias)))
}

fn fully_connected(op: &mut SourceOp) -> Result<()> {
    let sums = mul(op).and_then(|product| with_bias(op, product))?;
    match (&*op.attr_or("activation_type", String::new())?, op.attr_or("padding_weights", false)?) {
        ("", false) => op.give(sums),
        ("relu", false) => op.emit(Unary::Relu, &[sums]),
        _ => bail!(Unimplemented, "the layer has padded weights, or an activation other than relu"),
    }
}

fn linear(op: &mut SourceOp) -> Result<()> {
    let (operands, transpose) = (op.inputs::<2>()?, [false, op.attr_or("transpose_weight", false)?]);
    op.push(MatMul { transpose, ..MatMul::default() }, &operands)
        .and_then(|product| with_bias(op, product))
        .and_then(|y| op.give(y))
}

/// In Paddle 1, the indices have a last axis of 1.
fn column_embedding(op: &mut SourceOp) -> Result<()> {
    let ([ids, table], lookup) = (op.inputs()?, lookup(op)?);
    op.reshape(ids, &vec![0; op.rank(ids)?.saturating_sub(1)]).and_then(|ids| op.emit(lookup, &[table, ids]))
}

pub(super) fn lookup(op: &mut SourceOp) -> Result<Embedding> {
    Ok(Embedding { padding: Some(op.attr_or("padding_idx", -1)?).filter(|&index| index != -1), shard: None })
}

fn embedding(op: &mut SourceOp) -> Result<()> {
    let ([ids, table], lookup) = (op.inputs()?, lookup(op)?);
    op.emit(lookup, &[table, ids])
}
