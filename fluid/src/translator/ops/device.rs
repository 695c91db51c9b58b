//! Imports of operators that copy tensors between host and device, wait for them, or print them.
//!
//! A program's "device" is the executor's accelerator, whichever kind that is.

use phi::Result;
use phi::ops::{Print, Side, SyncCalcStream, Transfer, TransferKind};

use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

/// The codes of `dst_place_type` that mean the host in `memcpy`: pageable memory and pinned memory.
const MEMCPY_HOST_CODES: &[i64] = &[0, 2];
/// The codes of `dst_place_type` that mean the host in a shadow feed.
const FEED_HOST_CODES: &[i64] = &[0];

pub(super) const IMPORTS: &[Import] = &[
    // The names of these two tell the side. Their codes only choose among kinds of memory there.
    Import::new(|op| copy_to(op, Side::Accelerator))
        .both(&["memcpy_h2d"], &["X"])
        .ignoring(&["dst_place_type"]),
    Import::new(|op| copy_to(op, Side::Host)).both(&["memcpy_d2h"], &["X"]).ignoring(&["dst_place_type"]),
    Import::new(memcpy).both(&["memcpy"], &["X"]),
    Import::new(shadow_feed).pir(&["shadow_feed"]),
    Import::new(shadow_feed_tensors).pir(&["shadow_feed_tensors"]),
    Import::new(|op| op.emit_effect(SyncCalcStream))
        .pir(&["sync_calc_stream", "sync_calc_stream_", "c_sync_calc_stream", "c_sync_calc_stream_"])
        .legacy(&["c_sync_calc_stream", "sync_calc_stream"], &["X"]),
    Import::new(print).both(&["print"], &["In"]).ignoring(&[
        "print_tensor_layout",
        "print_tensor_lod",
        "print_phase",
        "is_forward",
    ]),
];

/// The side that `dst_place_type` names. Each operator has its own codes.
fn destination(op: &mut SourceOp, host_codes: &[i64]) -> Result<Side> {
    let code = op.attr_or("dst_place_type", 1)?;
    Ok(if host_codes.contains(&code) { Side::Host } else { Side::Accelerator })
}

fn copy_to(op: &mut SourceOp, to: Side) -> Result<()> {
    op.emit_unary(Transfer { kind: TransferKind::Memcpy, to })
}

fn memcpy(op: &mut SourceOp) -> Result<()> {
    let to = destination(op, MEMCPY_HOST_CODES)?;
    copy_to(op, to)
}

/// Brings an input to the side on which the program wants it.
fn shadow_feed(op: &mut SourceOp) -> Result<()> {
    let to = destination(op, FEED_HOST_CODES)?;
    op.emit_unary(Transfer { kind: TransferKind::ShadowFeed, to })
}

/// Like [`shadow_feed`], for a list.
fn shadow_feed_tensors(op: &mut SourceOp) -> Result<()> {
    let to = destination(op, FEED_HOST_CODES)?;
    let tensors = op.list(0)?;
    op.emit(Transfer { kind: TransferKind::ShadowFeedTensors, to }, &tensors)
}

/// Prints the first `summarize` elements in the first `first_n` calls. For both, -1 means all.
fn print(op: &mut SourceOp) -> Result<()> {
    let shows_name = op.attr_or("print_tensor_name", true)?;
    let message = op.text_or("message", "")?;
    let first_n: i64 = op.attr_or("first_n", -1)?;
    let summarize: i64 = op.attr_or("summarize", -1)?;
    let print = Print {
        name: if shows_name { op.operand_name(0) } else { None },
        message,
        first_calls: if first_n > 0 { first_n.try_into().ok() } else { None },
        elements: summarize.try_into().ok(),
        shows_shape: op.attr_or("print_tensor_shape", true)?,
        shows_dtype: op.attr_or("print_tensor_type", true)?,
    };
    op.emit_effect(print)
}
