"""Two ranks. Rank 1's streams do nothing until it waits, which keeps rank 0's collective in flight."""

import ctypes
import os

import numpy as np
import oarlock
from oarlock import Tensor

group, calculation = oarlock.distributed.init(timeout=30), oarlock.core.current_stream("sim")
sim = ctypes.CDLL(os.environ["CUSTOM_DEVICE_ROOT"] + "/libsim.so")
sim.sim_configure(b"lazy,poison" if group.rank else b"poison")
ramp = np.arange(1000, dtype="f4")
source, summed = Tensor(ramp, "sim"), Tensor(ramp * 0, "sim")

# The collective waits for earlier calculation: on rank 1 nothing else makes this copy happen.
summed.copy_from(source, calculation)
group.all_reduce(summed, sync_op=False).synchronize()
assert (summed.numpy() == ramp * 2).all()

# Later calculation overlaps it, until it is told to wait.
task = group.all_reduce(summed, sync_op=False)
if group.rank == 0:
    other = source.to("cpu", calculation)
    calculation.synchronize()
    assert (other.numpy() == ramp).all() and not task.is_completed()
group.barrier()
task.wait()
calculation.synchronize()
assert task.is_completed()
assert (summed.numpy() == ramp * 4).all()
print("checked over", group.transport)
