"""Rank 0 uses a tensor while a collective waits on it. Rank 1 stays away until that is over.

The argument names the situation. If it hangs, the stacks are printed and the rank fails.
"""

import faulthandler
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import oarlock

faulthandler.dump_traceback_later(60, exit=True)
group = oarlock.distributed.init()
tensor = oarlock.Tensor(np.ones(4, "f4"))
bystander = oarlock.Tensor(np.zeros(4, "f4"))
GO = Path("go")

USES = [
    tensor.numpy,
    tensor.lod,
    tensor.share,
    lambda: tensor.place,
    lambda: tensor.dtype,
    lambda: tensor.is_shared,
    lambda: repr(tensor),
    lambda: tensor.to("cpu"),
    lambda: tensor.set_lod([[0, 4]]),
    lambda: tensor.copy_from(bystander),
    lambda: bystander.copy_from(tensor),
    lambda: np.from_dlpack(tensor),
    lambda: pickle.dumps(tensor),
    lambda: oarlock.Tensor(tensor),
    lambda: group.all_reduce(tensor),
    lambda: group.all_gather(np.zeros(8, "f4"), tensor),
]


def refusal(use):
    try:
        use()
    except oarlock.Error as error:
        return str(error)
    return ""


def every_use_is_refused(cause):
    """False if the collective has not begun."""
    if not refusal(lambda: tensor.shape):
        return False
    assert all(cause in refusal(use) for use in USES)
    assert bystander.numpy().tolist() == [0] * 4
    return True


def in_a_handler():
    def handle(*_):
        if every_use_is_refused("signal handler"):
            GO.touch()
        else:
            signal.setitimer(signal.ITIMER_REAL, 0.05)

    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    group.all_reduce(tensor)


def child_is_refused():
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        os._exit(0 if every_use_is_refused("forked") else 7)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 7), status
    return status == 0


def in_a_forked_child():
    thread = threading.Thread(target=group.all_reduce, args=[tensor])
    thread.start()
    while not child_is_refused():
        time.sleep(0.01)
    GO.touch()
    thread.join()


def on_another_thread():
    """The reader waits for the collective, and Ctrl-C ends that wait."""
    thread = threading.Thread(target=group.all_reduce, args=[tensor])
    thread.start()
    while not child_is_refused():
        time.sleep(0.01)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        tensor.numpy()
    except KeyboardInterrupt:
        GO.touch()
    assert tensor.numpy().tolist() == [2] * 4
    thread.join()


if group.rank == 0:
    globals()[sys.argv[1]]()
else:
    while not GO.exists():
        time.sleep(0.01)
    group.all_reduce(tensor)
assert tensor.numpy().tolist() == [2] * 4
