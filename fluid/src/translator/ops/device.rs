//! Operators that move, await and show tensors. A program's "device" is the executor's accelerator,
//! whichever kind that is.

use phi::Result;
use phi::ops::{Print, Side, SyncCalcStream, Transfer, TransferKind};

use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

const PRINT_DETAILS: &[&str] = &["print_tensor_layout", "print_tensor_lod", "print_phase", "is_forward"];

pub(super) const IMPORTS: &[Import] = &[
    // `dst_place_type` has other codes in each. These two need none of theirs, as pinned memory is the host's.
    Import::new(|op| transfer(op, TransferKind::Memcpy, Side::Accelerator))
        .pir(&["memcpy_h2d"])
        .legacy(&["memcpy_h2d"], &["X"])
        .ignoring(&["dst_place_type"]),
    Import::new(|op| transfer(op, TransferKind::Memcpy, Side::Host))
        .pir(&["memcpy_d2h"])
        .legacy(&["memcpy_d2h"], &["X"])
        .ignoring(&["dst_place_type"]),
    Import::new(|op| coded(op, TransferKind::Memcpy, &[0, 2])).pir(&["memcpy"]).legacy(&["memcpy"], &["X"]),
    Import::new(|op| coded(op, TransferKind::ShadowFeed, &[0])).pir(&["shadow_feed"]),
    Import::new(|op| coded(op, TransferKind::ShadowFeedTensors, &[0])).pir(&["shadow_feed_tensors"]),
    Import::new(|op| op.emit_effect(SyncCalcStream))
        .pir(&["sync_calc_stream", "sync_calc_stream_", "c_sync_calc_stream", "c_sync_calc_stream_"])
        .legacy(&["c_sync_calc_stream", "sync_calc_stream"], &["X"]),
    Import::new(print).pir(&["print"]).legacy(&["print"], &["In"]).ignoring(PRINT_DETAILS),
];

fn transfer(op: &mut SourceOp, kind: TransferKind, to: Side) -> Result<()> {
    let tensors =
        if kind == TransferKind::ShadowFeedTensors { op.list(0)? } else { [op.input(0)?][..].into() };
    op.emit(Transfer { kind, to }, &tensors)
}

fn coded(op: &mut SourceOp, kind: TransferKind, host_codes: &[i64]) -> Result<()> {
    let is_to_host = host_codes.contains(&op.attr_or("dst_place_type", 1)?);
    transfer(op, kind, if is_to_host { Side::Host } else { Side::Accelerator })
}

fn print(op: &mut SourceOp) -> Result<()> {
    let print = Print {
        name: if op.attr_or("print_tensor_name", true)? { op.operand_name(0) } else { None },
        message: op.attr_or("message", String::new())?,
        first_calls: op.attr_or("first_n", -1_i64)?.try_into().ok().filter(|&calls| calls > 0),
        elements: op.attr_or("summarize", -1_i64)?.try_into().ok(),
        shows_shape: op.attr_or("print_tensor_shape", true)?,
        shows_dtype: op.attr_or("print_tensor_type", true)?,
    };
    op.emit_effect(print)
}
