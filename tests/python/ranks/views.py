"""Every collective writes an exported tensor in place, and gives what it gives for a plain array."""

import numpy as np
import oarlock

group = oarlock.distributed.init(timeout=60)
OWN = np.arange(4, dtype="f4") + 10 * group.rank


def exchange(target):
    if group.rank == 0:
        group.send(target, 1)
    else:
        group.recv(target, 0, offset=0, count=4)


COLLECTIVES = [
    exchange,
    group.all_reduce,
    lambda target: group.all_reduce(target, sync_op=False).wait(),
    lambda target: group.all_reduce(target, input=-OWN),
    lambda target: group.all_reduce(target, input=target),
    lambda target: group.reduce(target, 1),
    lambda target: group.broadcast(target, 1),
    lambda target: group.all_gather(target, -OWN[:2]),
    lambda target: group.all_gather(target, target, offset=2, count=2),
    lambda target: group.all_gather(target, np.from_dlpack(target)[1:3]),
    lambda target: group.reduce_scatter(target, np.tile(OWN, 2)),
    lambda target: group.gather(target, -OWN[:2], 0),
    lambda target: group.scatter(target, np.tile(-OWN, 2), 0),
    lambda target: group.all_to_all(target, target),
    lambda target: group.all_to_all(np.from_dlpack(target), target),
]

for collective in COLLECTIVES:
    expected = OWN.copy()
    collective(expected)
    tensor = oarlock.Tensor(OWN)
    view = np.from_dlpack(tensor)
    collective(tensor)
    np.testing.assert_array_equal([view, tensor.numpy()], [expected, expected])
    assert np.from_dlpack(tensor).ctypes.data == view.ctypes.data
