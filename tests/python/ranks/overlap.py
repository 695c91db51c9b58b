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
summed = Tensor(ramp * 0, "sim")

summed.copy_from(ramp, calculation)  # On rank 1 only the collective's wait for an event makes this happen.
task = group.all_reduce(summed, sync_op=False)
if group.rank == 0:
    other = Tensor(ramp, "sim").to("cpu", calculation)
    calculation.synchronize()
    assert (other.numpy() == ramp).all() and not task.is_completed()
group.barrier()
task.wait()
calculation.synchronize()
assert task.is_completed()
assert (summed.numpy() == ramp * 2).all()
print("checked over", group.transport)
