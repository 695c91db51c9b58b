"""A signal handler, or a forked child, uses what an unfinished call holds. It succeeds or raises.

Whatever could hang runs in a process of its own, under a deadline.
"""

import subprocess
import sys

import pytest
from conftest import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs signals, fork and process groups")

TESTS = ROOT / "tests/python"


def run_script(script):
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=TESTS, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("situation", ["in_a_handler", "in_a_forked_child", "on_another_thread"])
def test_a_tensor_that_a_collective_holds(command, situation):
    script = [sys.executable, "-W", "ignore::DeprecationWarning", TESTS / "ranks/interrupted.py"]
    command("launch", "-n", 2, "--", *script, situation)


def test_a_handler_during_the_first_use_of_numpy():
    run_script("""
import signal, sys, oarlock
assert "numpy" not in sys.modules
refusals = []

def handle(*_):
    try:
        oarlock.Tensor([1.0])
    except oarlock.Error as error:
        refusals.append(str(error))

def interrupt_the_import(event, arguments):
    if event == "import" and arguments[0] == "numpy" and not refusals:
        signal.raise_signal(signal.SIGUSR1)

signal.signal(signal.SIGUSR1, handle)
sys.addaudithook(interrupt_the_import)
assert oarlock.Tensor([2.0]).numpy().tolist() == [2.0]
assert "while loading NumPy" in refusals[0]
""")


def test_a_child_forked_during_the_first_use_of_numpy():
    run_script("""
import os, signal, sys, threading, oarlock
importing, forked = threading.Event(), threading.Event()

def pause_the_import(event, arguments):
    if event == "import" and arguments[0].startswith("numpy."):
        importing.set()
        forked.wait()

sys.addaudithook(pause_the_import)
threading.Thread(target=oarlock.Tensor, args=[[1.0]]).start()
importing.wait()
child = os.fork()
if child == 0:
    signal.alarm(30)
    try:
        oarlock.Tensor([1.0])
    except oarlock.Error:
        pass
    os._exit(0)
forked.set()
assert os.waitpid(child, 0)[1] == 0
""")


def test_a_handler_runs_the_model_that_it_interrupts_and_is_outside_its_memory_limit():
    run_script("""
import signal, numpy as np, oarlock, pytest
from test_service import endless_loop
model = oarlock.load_bytes(endless_loop().encode(), memory_limit=1 << 20)

def handle(*_):
    assert model.run({"go": [False]})[0].tolist() == [False]
    model.release_memory()
    oarlock.Tensor(np.zeros(2 << 20, "u1"))
    raise KeyboardInterrupt

signal.signal(signal.SIGALRM, handle)
with pytest.raises(KeyboardInterrupt):
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    model.run({"go": [True]})
""")


def test_a_handler_saves_a_checkpoint_during_a_training_step():
    run_script("""
import signal, tempfile, numpy as np, oarlock
from conftest import ROOT, arrays
folder = ROOT / "tests/training/sgd"
model = oarlock.load(folder, threads=1)
batch = arrays(folder / "inputs.npz")
handled = []

def checkpoint(*_):
    with tempfile.TemporaryDirectory() as temporary:
        model.save_parameters(f"{temporary}/saved")
    model.parameters()
    try:
        model.run(batch)
    except oarlock.Error as refusal:
        # Only a step that the handler has interrupted refuses another.
        handled.append(refusal)

signal.signal(signal.SIGALRM, checkpoint)
large = batch
while not handled:
    # The step grows until it lasts long enough for a handler to run inside it.
    large = {name: np.concatenate([array] * 2) for name, array in large.items()}
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    model.run(large)
""")
