//! Operators that ranks run together, and their local companions in tensor-parallel programs.

use phi::comm::{Collective, ReduceOp};
use phi::device::Priority;
use phi::ops::{Communicate, Communication, Concat, Embedding, Sections, ShapeOf, Split, SyncCalcStream};
use phi::{DType, Result, bail, enforce, enforce_le};

use super::loss;
use crate::ir::{StreamName, ValueId};
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

/// The names in both formats. PIR adds an underscore to an operator that works in place.
macro_rules! both {
    ($translate:expr, $($name:literal)*) => {
        Import::new($translate)
            .pir(&[$($name, concat!($name, "_")),*])
            .legacy(&[$($name),*], &["X|x"])
            .outputs(&["Out|out"])
            .ignoring(&["use_model_parallel"])
    };
}

pub(super) const IMPORTS: &[Import] = &[
    both!(|op| plain(op, Collective::AllReduce(ReduceOp::Sum)), "c_allreduce_sum" "mp_allreduce_sum"),
    both!(|op| plain(op, Collective::AllReduce(ReduceOp::Max)), "c_allreduce_max"),
    both!(|op| plain(op, Collective::AllReduce(ReduceOp::Min)), "c_allreduce_min"),
    both!(|op| plain(op, Collective::AllReduce(ReduceOp::Product)), "c_allreduce_prod"),
    both!(|op| plain(op, Collective::AllReduce(ReduceOp::Average)), "c_allreduce_avg"),
    both!(|op| reduction(op).and_then(|how| plain(op, Collective::AllReduce(how))), "all_reduce"),
    both!(|op| reduce(op, ReduceOp::Sum), "c_reduce_sum"),
    both!(|op| reduce(op, ReduceOp::Max), "c_reduce_max"),
    both!(|op| reduce(op, ReduceOp::Min), "c_reduce_min"),
    both!(|op| reduce(op, ReduceOp::Product), "c_reduce_prod"),
    both!(|op| reduction(op).and_then(|how| reduce(op, how)), "reduce"),
    both!(|op| plain(op, Collective::AllGather(None)), "c_allgather" "all_gather"),
    both!(|op| plain(op, Collective::ReduceScatter(ReduceOp::Sum)), "c_reducescatter" "reduce_scatter"),
    both!(|op| op.attr_or("root", 0).and_then(|root| plain(op, Collective::Broadcast(root))), "c_broadcast" "broadcast"),
    both!(|op| op.attr_or("root", 0).and_then(|root| plain(op, Collective::Scatter(root))), "c_scatter"),
    both!(|op| plain(op, Collective::AllToAll(None)), "alltoall" "all_to_all"),
    both!(barrier, "barrier"),
    both!(send, "send_v2"),
    both!(receive, "recv_v2"),
    both!(identity, "c_identity"),
    both!(concat, "c_concat"),
    both!(split, "c_split"),
    both!(sync_comm_stream, "c_sync_comm_stream" "sync_comm_stream"),
    // A stream already waits for exactly the work whose results it reads.
    both!(identity, "c_wait_compute" "c_wait_comm"),
    Import::new(embedding).pir(&["c_embedding"]).legacy(&["c_embedding"], &["W", "Ids"]),
    Import::new(cross_entropy)
        .pir(&["c_softmax_with_cross_entropy"])
        .legacy(&["c_softmax_with_cross_entropy"], &["Logits", "Label"])
        .outputs(&["Softmax", "Loss"]),
];

fn ring_stream(ring: i64) -> Option<StreamName> {
    Some(StreamName { name: format!("ring {ring}").into(), priority: Priority::High })
}

/// Appends a collective: on the calculation stream, unless the operator asks for its ring's.
fn push(op: &mut SourceOp, kind: Communication, operand: ValueId) -> Result<ValueId> {
    let (ring, ranks, stream) =
        (op.attr_or("ring_id", 0)?, op.optional_attr("nranks")?, op.origin.stream.clone());
    if !op.attr_or("use_calc_stream", true)? && stream.is_none() {
        op.origin.stream = ring_stream(ring);
    }
    let result = op.push(Communicate { kind, ring, ranks }, &[operand]);
    op.origin.stream = stream;
    result
}

fn plain(op: &mut SourceOp, collective: Collective) -> Result<()> {
    let x = op.input(0)?;
    let result = push(op, Communication::Collective(collective), x)?;
    op.give(result)
}

fn reduction(op: &mut SourceOp) -> Result<ReduceOp> {
    let (code, all) = (
        op.attr_or("reduce_type", 0_usize)?,
        [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min, ReduceOp::Product, ReduceOp::Average],
    );
    let Some(&how) = all.get(code) else { bail!(InvalidArgument, "{code} is not a kind of reduction") };
    Ok(how)
}

fn reduce(op: &mut SourceOp, how: ReduceOp) -> Result<()> {
    let root = op.attr_or("root_id", 0)?;
    plain(op, Collective::Reduce(how, root))
}

fn barrier(op: &mut SourceOp) -> Result<()> {
    let x = op.optional_input(0)?.map_or_else(|| op.integers(&[]), Ok)?;
    let result = push(op, Communication::Collective(Collective::Barrier), x)?;
    op.bind_unless_in_place(&[result])
}

/// With `dynamic_shape`, the extents travel first.
fn send(op: &mut SourceOp) -> Result<()> {
    let (x, peer) = (op.input(0)?, op.attr_or("peer", 0)?);
    if op.attr_or("dynamic_shape", false)? {
        let shape = op.push(ShapeOf(DType::I64), &[x])?;
        push(op, Communication::Send { peer }, shape)?;
    }
    push(op, Communication::Send { peer }, x).map(drop)
}

fn receive(op: &mut SourceOp) -> Result<()> {
    let (peer, dtype, declared): (_, _, Vec<i64>) =
        (op.attr_or("peer", 0)?, op.attr_or("dtype", DType::F32)?, op.attr_or("out_shape", Vec::new())?);
    let shape = if op.attr_or("dynamic_shape", false)? {
        let rank = op.integers(&[op.declared_rank(0).unwrap_or(declared.len()) as i64])?;
        push(op, Communication::Receive { peer, dtype: DType::I64 }, rank)?
    } else {
        op.integers(&declared)?
    };
    let result = push(op, Communication::Receive { peer, dtype }, shape)?;
    op.bind(0, &[result])
}

fn local(op: &mut SourceOp) -> Result<()> {
    op.attr_or("ring_id", 0_i64).and(op.attr_or("use_calc_stream", true)).map(drop)
}

fn identity(op: &mut SourceOp) -> Result<()> {
    let tensors = local(op).and(op.list(0))?;
    op.bind_unless_in_place(&tensors)
}

fn sync_comm_stream(op: &mut SourceOp) -> Result<()> {
    op.origin.stream = ring_stream(op.attr_or("ring_id", 0)?);
    let results = op
        .list(0)?
        .into_iter()
        .map(|tensor| op.push(SyncCalcStream, &[tensor]))
        .collect::<Result<Vec<_>>>()?;
    op.bind_unless_in_place(&results)
}

/// The operator's rank, and the equal parts of `x` along an axis.
fn parts(op: &mut SourceOp, x: ValueId, axis: i64) -> Result<(usize, Vec<ValueId>)> {
    let (rank, ranks) = (op.attr_or("rank", 0)?, op.attr_or("nranks", 1)?);
    enforce!(rank < ranks, InvalidArgument, "rank {rank} is not among {ranks}");
    enforce_le!(ranks, super::lists::MAX_PARTS, ResourceExhausted, "the number of ranks exceeds the limit");
    Ok((rank, op.push_many(Split { axis, sections: Sections::Equal(ranks) }, &[x])?.to_vec()))
}

/// Every rank's `x`, joined on the last axis.
fn joined(op: &mut SourceOp, x: ValueId) -> Result<ValueId> {
    let gathered = push(op, Communication::Collective(Collective::AllGather(None)), x)?;
    let (_, parts) = parts(op, gathered, 0)?;
    op.push(Concat { axis: -1 }, &parts)
}

fn concat(op: &mut SourceOp) -> Result<()> {
    let result = op.input(0).and_then(|x| joined(op, x))?;
    op.give(result)
}

fn split(op: &mut SourceOp) -> Result<()> {
    let (rank, parts) = local(op).and(op.input(0)).and_then(|x| parts(op, x, -1))?;
    op.give(parts[rank])
}

fn embedding(op: &mut SourceOp) -> Result<()> {
    let shard =
        (op.attr_or("start_index", 0)?, Some(op.attr_or("vocab_size", -1)?).filter(|&rows| rows >= 0));
    let operands = [op.input(0)?, op.input(1)?];
    op.emit(Embedding { padding: None, shard: Some(shard) }, &operands)
}

/// Every rank gathers the scores, and keeps its own classes of the softmax.
fn cross_entropy(op: &mut SourceOp) -> Result<()> {
    let (scores, labels) = (op.input(0).and_then(|own| joined(op, own))?, op.input(1)?);
    let targets = loss::targets(op, scores, labels, -1)?;
    let [softmax, loss] = loss::cross_entropy(op, scores, targets, -1)?;
    let (rank, parts) = parts(op, softmax, -1)?;
    op.bind(0, &[parts[rank]]).and(op.bind(1, &[loss]))
}
