"""A rank that checks each collective against its definition, at the place given."""

import itertools
import sys

import numpy as np
import oarlock
from numpy.testing import assert_array_equal

PLACE = sys.argv[1]
MODES = [{}, {"sync_op": False}, {"use_calc_stream": True}]
REDUCTIONS = {"sum": np.sum, "max": np.max, "min": np.min, "prod": np.prod, "avg": np.mean}


def check(group, dtype, share, mode):
    rank, size, root = group.rank, group.size, group.size - 1
    everyone = np.random.default_rng(share).integers(1, 5, (size, size * share)).astype(dtype)
    mine, shares = everyone[rank], everyone.reshape(size, size, share)

    def placed(array):
        return array.copy() if PLACE == "cpu" else oarlock.Tensor(array, PLACE)

    def in_place(collective, want, *args, **options):
        tensor = placed(mine)
        collective(tensor, *args, **options, **mode).wait()
        assert_array_equal(tensor, want.astype(dtype), strict=True)

    def into(collective, want, *args, given=mine, **options):
        output = placed(np.zeros(want.size, dtype))
        task = collective(output, placed(given), *args, **options, **mode)
        task.synchronize()
        assert task.is_completed()
        assert_array_equal(output, want.ravel().astype(dtype), strict=True)

    for op, combine in REDUCTIONS.items():
        total = combine(everyone.astype("f8"), axis=0)
        in_place(group.all_reduce, total, op)
        in_place(group.all_reduce, total, op, input=placed(mine))
        in_place(group.reduce, total if rank == root else mine, root, op)
        into(group.reduce_scatter, total.reshape(size, share)[rank], op)
    in_place(group.broadcast, everyone[root], root)
    into(group.all_gather, everyone)
    into(group.all_gather, everyone[:, 1:3], offset=1, count=2)
    into(group.all_to_all, shares[:, rank])
    into(group.scatter, shares[root, rank], root)
    uneven = [list(range(1, size + 1)), [rank + 1] * size]
    into(
        group.all_to_all,
        np.repeat(range(size), uneven[0]),
        uneven,
        given=np.full(sum(uneven[1]), rank, dtype),
    )
    if rank == root:
        into(group.gather, everyone, root)
        in_place(group.recv, np.concatenate([mine[:2], everyone[0, 1:3], mine[4:]]), 0, offset=2, count=2)
    else:
        group.gather(None, placed(mine), root, **mode).synchronize()
    if rank == 0:
        group.send(placed(mine), root, offset=1, count=2, **mode).synchronize()
    group.barrier()


world = oarlock.distributed.init(timeout=30)
for dtype, mode in zip(["f2", "f4", "f8", "u1", "i4", "i8"], itertools.cycle(MODES)):
    check(world, dtype, 3, mode)
check(world, "f4", 150_001, {})
if ends := world.subgroup([world.size - 1, 0]):
    check(ends, "f4", 3, {})

halves = oarlock.Tensor(np.array([0x3F80], "u2"), PLACE)  # 1 as bfloat16
world.all_reduce(halves)
assert (halves.numpy().astype("u4") << 16).view("f4") == world.size
print("checked over", world.transport)
