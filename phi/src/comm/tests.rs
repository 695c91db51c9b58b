//! Every collective against its definition, with threads as ranks.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::shared::{Segment, SharedMemory};
use super::{Collective, Group, ReduceOp};
use crate::{DType, DenseTensor, Result, Scalar};

fn on_ranks<T: Send>(size: usize, work: impl Fn(Group) -> T + Sync) -> Vec<T> {
    let segment = Segment::create().unwrap();
    let join = |rank| {
        Group::new(
            Box::new(SharedMemory::join(&segment.path(), rank, size).unwrap()),
            Duration::from_secs(60),
        )
    };
    let groups: Vec<_> = (0..size).map(join).collect();
    std::thread::scope(|scope| {
        let ranks: Vec<_> = groups.into_iter().map(|group| scope.spawn(|| work(group))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

/// Small enough for every type to hold every result exactly.
fn element(rank: usize, index: usize) -> i64 {
    ((rank * 7 + index * 5 + index / 11) % 3 + 1) as i64
}

fn run(
    group: &Group,
    collective: &Collective,
    dtype: DType,
    [read, written]: [usize; 2],
    in_place: bool,
) -> Result<Vec<i64>> {
    let mut input = DenseTensor::from_scalars(
        dtype,
        &[read],
        (0..).map(|index| Scalar::Int(element(group.rank(), index))),
    )?;
    let mut output = DenseTensor::zeros(dtype, &[written])?;
    if in_place {
        group.run(collective, None, Some(&mut input), None)?;
    } else {
        group.run(collective, Some(&input), Some(&mut output), None)?;
    }
    Ok((if in_place { input } else { output }).scalars()?.map(Scalar::to_i64).collect())
}

proptest! {
    #![proptest_config(Config { cases: 120, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_collective_meets_its_definition(
        kind in 0..8, size in 1..5_usize, root in 0..4_usize, len in select(&[0, 1, 37, 37, 3001, 3001, 70_001]), in_place: bool,
        op in select(&[ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min, ReduceOp::Product]),
        dtype in select(&[DType::F16, DType::BF16, DType::F32, DType::F64, DType::I8, DType::U8, DType::I32, DType::I64]),
    ) {
        let (root, all) = (root % size, len * size);
        let reduced = |index| (0..size).map(|rank| element(rank, index)).reduce(|a, b| match op {
            ReduceOp::Max => a.max(b),
            ReduceOp::Min => a.min(b),
            ReduceOp::Product => a * b,
            _ => a + b,
        });
        type Want<'a> = &'a (dyn Fn(usize, usize) -> Option<i64> + Sync);
        let (collective, lens, want): (_, _, Want) = match kind {
            0 => (Collective::AllReduce(op), [len, len], &|_, index| reduced(index)),
            1 => (Collective::Reduce(op, root), [len, len], &|rank, index| reduced(index).filter(|_| rank == root)),
            2 => (Collective::Broadcast(root), [len, len], &|_, index| Some(element(root, index))),
            3 => (Collective::ReduceScatter(op), [all, len], &|rank, index| reduced(rank * len + index)),
            4 => (Collective::AllGather(Some(2..2 + len)), [len + 3, all], &|_, index| Some(element(index / len, 2 + index % len))),
            5 => (Collective::Gather(root), [len, all], &|rank, index| (rank == root).then(|| element(index / len, index % len))),
            6 => (Collective::Scatter(root), [all, len], &|rank, index| Some(element(root, rank * len + index))),
            _ => (Collective::AllToAll(None), [all, all], &|rank, index| Some(element(index / len, rank * len + index % len))),
        };
        for (rank, got) in on_ranks(size, |group| run(&group, &collective, dtype, lens, in_place && kind < 3)).into_iter().enumerate() {
            prop_assert!(got?.into_iter().enumerate().all(|(index, got)| want(rank, index).is_none_or(|want| got == want)));
        }
    }
}

#[test]
fn every_rank_learns_of_a_disagreement() {
    let usual = (Collective::AllReduce(ReduceOp::Sum), DType::F32, 4);
    let others = [
        (Collective::AllReduce(ReduceOp::Max), DType::F32, 4),
        (Collective::AllReduce(ReduceOp::Sum), DType::I32, 4),
        (Collective::AllReduce(ReduceOp::Sum), DType::F32, 400_000),
        (Collective::Broadcast(2), DType::F32, 4),
    ];
    for other in others {
        let errors = on_ranks(3, |group| {
            let (collective, dtype, len) = if group.rank() == 2 { &other } else { &usual };
            [(); 2].map(|()| run(&group, collective, *dtype, [*len; 2], true).unwrap_err().to_string())
        });
        assert!(
            errors.iter().all(|[first, next]| first.contains("disagree") && next.contains("earlier")),
            "{errors:?}"
        );
    }
}

#[test]
fn a_rank_that_is_late_or_gone_is_named() {
    let late = std::sync::Barrier::new(2);
    on_ranks(2, |group| {
        group.set_timeout(Duration::from_millis(20));
        let outcome = (group.rank() == 0).then(|| group.run(&Collective::Barrier, None, None, None));
        late.wait();
        assert!(
            outcome.is_none_or(|outcome| outcome
                .unwrap_err()
                .message()
                .starts_with("rank 1 did not join barrier"))
        );
    });
    let errors = on_ranks(3, |group| {
        (group.rank() != 1).then(|| group.run(&Collective::Barrier, None, None, None).unwrap_err())
    });
    assert!(errors.iter().flatten().all(|error| error.message().contains("rank 1 has exited")), "{errors:?}");
}
