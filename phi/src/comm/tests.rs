//! Tests of every collective against its definition, with threads as ranks.

use std::cell::OnceCell;
use std::sync::Barrier;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::shared::{Segment, SharedMemory};
use super::transport::Alone;
use super::{Collective, Group, ReduceOp};
use crate::scope::{Budget, interruptible};
use crate::{DType, DenseTensor, ErrorKind, Result, Scalar};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `work` on a thread for each rank of a new group, and returns the results in the order of the ranks.
fn on_ranks<T: Send>(size: usize, work: impl Fn(Group) -> T + Sync) -> Vec<T> {
    let segment = Segment::create().unwrap();
    let join = |rank| Group::new(Box::new(SharedMemory::join(&segment.path(), rank, size).unwrap()), TIMEOUT);
    let groups: Vec<_> = (0..size).map(join).collect();
    std::thread::scope(|scope| {
        let ranks: Vec<_> = groups.into_iter().map(|group| scope.spawn(|| work(group))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

fn barrier(group: &Group) -> Result<()> {
    group.run(&Collective::Barrier, None, None, None)
}

/// An element of a rank's input. It is small enough for every type to hold every result exactly.
fn element(rank: usize, index: usize) -> i64 {
    ((rank * 7 + index * 5 + index / 11) % 3 + 1) as i64
}

/// A collective with the type and lengths of its operands.
struct Call {
    collective: Collective,
    dtype: DType,
    input_len: usize,
    /// Without it, the collective works in place.
    output_len: Option<usize>,
}

impl Call {
    fn in_place(collective: Collective, dtype: DType, len: usize) -> Self {
        Self { collective, dtype, input_len: len, output_len: None }
    }

    /// Makes the call on one rank, and returns its output.
    fn run(&self, group: &Group) -> Result<Vec<i64>> {
        let elements = (0..).map(|index| Scalar::Int(element(group.rank(), index)));
        let mut input = DenseTensor::from_scalars(self.dtype, &[self.input_len], elements)?;
        let output = if let Some(len) = self.output_len {
            let mut output = DenseTensor::zeros(self.dtype, &[len])?;
            group.run(&self.collective, Some(&input), Some(&mut output), None)?;
            output
        } else {
            group.run(&self.collective, None, Some(&mut input), None)?;
            input
        };
        Ok(output.scalars()?.map(Scalar::to_i64).collect())
    }
}

/// The call of one of eight kinds of collective among `size` ranks, where a rank's share has `len` elements.
fn call_of_kind(kind: u8, op: ReduceOp, root: usize, dtype: DType, size: usize, len: usize) -> Call {
    let call = |collective, input_len, output_len| Call {
        collective,
        dtype,
        input_len,
        output_len: Some(output_len),
    };
    let all = len * size;
    match kind {
        0 => call(Collective::AllReduce(op), len, len),
        1 => call(Collective::Reduce(op, root), len, len),
        2 => call(Collective::Broadcast(root), len, len),
        3 => call(Collective::ReduceScatter(op), all, len),
        4 => call(Collective::AllGather(Some(2..2 + len)), len + 3, all),
        5 => call(Collective::Gather(root), len, all),
        6 => call(Collective::Scatter(root), all, len),
        _ => call(Collective::AllToAll(None), all, all),
    }
}

/// The elements of all ranks at an index, combined.
fn reduced(op: ReduceOp, size: usize, index: usize) -> Option<i64> {
    let terms = (0..size).map(|rank| element(rank, index));
    match op {
        ReduceOp::Max => terms.max(),
        ReduceOp::Min => terms.min(),
        ReduceOp::Product => Some(terms.product()),
        _ => Some(terms.sum()),
    }
}

/// The definition of each collective: an element of a rank's output, unless that is left open.
fn defined(collective: &Collective, size: usize, len: usize, rank: usize, index: usize) -> Option<i64> {
    match *collective {
        Collective::AllReduce(op) => reduced(op, size, index),
        Collective::Reduce(op, root) if rank == root => reduced(op, size, index),
        Collective::Broadcast(root) => Some(element(root, index)),
        Collective::ReduceScatter(op) => reduced(op, size, rank * len + index),
        Collective::AllGather(Some(ref part)) => Some(element(index / len, part.start + index % len)),
        Collective::Gather(root) if rank == root => Some(element(index / len, index % len)),
        Collective::Scatter(root) => Some(element(root, rank * len + index)),
        Collective::AllToAll(None) => Some(element(index / len, rank * len + index % len)),
        _ => None,
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 120,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn each_collective_meets_its_definition(
        kind in 0..8_u8,
        size in 1..5_usize,
        root in 0..4_usize,
        len in select(&[0, 1, 37, 37, 3001, 3001, 70_001]),
        in_place: bool,
        op in select(&[ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min, ReduceOp::Product]),
        dtype in select(&[
            DType::F16, DType::BF16, DType::F32, DType::F64, DType::I8, DType::U8, DType::I32, DType::I64,
        ]),
    ) {
        let mut call = call_of_kind(kind, op, root % size, dtype, size, len);
        // Only the first three kinds can work in place.
        if in_place && kind < 3 {
            call.output_len = None;
        }
        for (rank, output) in on_ranks(size, |group| call.run(&group)).into_iter().enumerate() {
            for (index, got) in output?.into_iter().enumerate() {
                let want = defined(&call.collective, size, len, rank, index);
                prop_assert!(want.is_none_or(|want| got == want));
            }
        }
    }
}

#[test]
fn every_rank_learns_of_a_disagreement() {
    let usual = Call::in_place(Collective::AllReduce(ReduceOp::Sum), DType::F32, 4);
    let others = [
        Call::in_place(Collective::AllReduce(ReduceOp::Max), DType::F32, 4),
        Call::in_place(Collective::AllReduce(ReduceOp::Sum), DType::I32, 4),
        Call::in_place(Collective::AllReduce(ReduceOp::Sum), DType::F32, 400_000),
        Call::in_place(Collective::Broadcast(2), DType::F32, 4),
    ];
    for other in others {
        on_ranks(3, |group| {
            let call = if group.rank() == 2 { &other } else { &usual };
            let first = call.run(&group).unwrap_err().to_string();
            assert!(first.contains("disagree"), "{first}");
            let next = call.run(&group).unwrap_err().to_string();
            assert!(next.contains("earlier"), "{next}");
        });
    }
}

#[test]
fn a_rank_that_is_late_is_named() {
    let both_done = Barrier::new(2);
    let outcomes = on_ranks(2, |group| {
        group.set_timeout(Duration::from_millis(20));
        let outcome = if group.rank() == 0 { barrier(&group) } else { Ok(()) };
        both_done.wait();
        outcome
    });
    assert!(outcomes[0].as_ref().unwrap_err().message().starts_with("rank 1 did not join barrier"));
}

#[test]
fn a_rank_that_has_gone_is_named() {
    on_ranks(3, |group| {
        if group.rank() != 1 {
            let error = barrier(&group).unwrap_err();
            assert!(error.message().contains("rank 1 has exited"), "{error}");
        }
    });
}

#[test]
fn a_collective_inside_a_wait_is_refused_and_does_no_harm() {
    let handler_has_run = Barrier::new(2);
    on_ranks(2, |group| {
        if group.rank() == 1 {
            handler_has_run.wait();
            return barrier(&group).unwrap();
        }
        let inner = OnceCell::new();
        let handler = || {
            inner.get_or_init(|| {
                let outcome = barrier(&group);
                handler_has_run.wait();
                outcome
            });
            false
        };
        interruptible(&handler, || barrier(&group)).unwrap();
        assert_eq!(inner.into_inner().unwrap().unwrap_err().kind(), ErrorKind::PreconditionNotMet);
    });
}

#[test]
fn a_staging_buffer_that_does_not_fit_is_an_error() {
    let group = Group::new(Box::new(Alone), TIMEOUT);
    let mut bytes = vec![0; 4096];
    let broadcast = || group.run_on_bytes(&Collective::Broadcast(0), DType::U8, None, &mut bytes);
    let error = Budget::apply(Some(&Budget::new(100)), broadcast).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
}

/// A search from the start for each message would take some 10^11 steps.
#[test]
fn many_messages_to_the_same_rank_take_linear_time() {
    const MESSAGES: usize = 400_000;
    let parts: Vec<_> = (0..MESSAGES).map(|index| (0, index..index + 1)).collect();
    let collective = Collective::PointToPoint { sends: parts.clone(), receives: parts };
    let call = Call { collective, dtype: DType::U8, input_len: MESSAGES, output_len: Some(MESSAGES) };
    let outputs = on_ranks(1, |group| call.run(&group).unwrap());
    assert!(outputs[0].iter().enumerate().all(|(index, &got)| got == element(0, index)));
}
