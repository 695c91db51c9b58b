//! Imports of embeddings, which look up rows of a table.

use phi::Result;
use phi::ops::Embedding;

use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

/// These attributes say how a table's gradient is stored and served, which does not change its value.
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
    Import::new(embedding)
        .pir(&["embedding"])
        .legacy(&["lookup_table_v2"], &["Ids", "W"])
        .ignoring(SPARSE_HINTS),
    Import::new(lookup_table_v1).legacy(&["lookup_table"], &["Ids", "W"]).ignoring(SPARSE_HINTS),
];

/// Reads the attributes of an embedding. A padding index of -1 means that there is none.
pub(super) fn read_embedding(op: &mut SourceOp) -> Result<Embedding> {
    let padding_index = op.attr_or("padding_idx", -1)?;
    let padding = if padding_index == -1 { None } else { Some(padding_index) };
    Ok(Embedding { padding, shard: None })
}

fn embedding(op: &mut SourceOp) -> Result<()> {
    let [ids, table] = op.inputs()?;
    let lookup = read_embedding(op)?;
    op.emit(lookup, &[table, ids])
}

/// In Paddle 1, the indices have a last axis of extent 1, which the result does not have.
fn lookup_table_v1(op: &mut SourceOp) -> Result<()> {
    let [ids, table] = op.inputs()?;
    let lookup = read_embedding(op)?;
    let kept_axes = op.rank(ids)?.saturating_sub(1);
    let ids = op.reshape(ids, &vec![0; kept_axes])?;
    op.emit(lookup, &[table, ids])
}
