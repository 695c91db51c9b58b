"""A Tensor and its DLPack exports stay the same memory, and whatever should be a copy is one."""

import copy
import sys

import numpy as np
import oarlock
import pytest
from conftest import DIGITS, ROOT, arrays, assert_matches
from oarlock import Tensor, core

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="sharing and process groups need Linux")

VALUES = np.arange(6, dtype="f4")
GRADIENTS = ROOT / "tests/training/gradients"


def assert_same_memory(tensor, view, expected):
    """Checks the values and the address, and that a write through the view reaches the tensor."""
    np.testing.assert_array_equal([view, tensor.numpy()], [expected, expected])
    assert np.from_dlpack(tensor).ctypes.data == view.ctypes.data
    view += 1
    np.testing.assert_array_equal(tensor.numpy(), expected + 1)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda tensor: tensor.copy_from(-VALUES), -VALUES),
        (lambda tensor: tensor.copy_from(Tensor(-VALUES)), -VALUES),
        (lambda tensor: tensor.copy_from(tensor), VALUES),
        (lambda tensor: tensor.copy_from(np.from_dlpack(tensor)), VALUES),
        (lambda tensor: tensor.copy_from(np.from_dlpack(tensor)[::-1]), VALUES[::-1]),
        (lambda tensor: tensor.set_lod([[0, 2, 6]]), VALUES),
        (lambda tensor: tensor.to("cpu"), VALUES),
        (np.from_dlpack, VALUES),
    ],
)
def test_an_export_stays_a_view(step, expected):
    tensor = Tensor(VALUES)
    view = np.from_dlpack(tensor)
    kept = step(tensor)
    assert_same_memory(tensor, view, expected)
    tensor.copy_from(VALUES * 3)
    assert_same_memory(tensor, view, VALUES * 3)
    del kept


@needs_linux
def test_an_export_stays_a_view_through_every_collective(command):
    command("launch", "-n", 2, "--", sys.executable, ROOT / "tests/python/ranks/views.py")


def test_an_empty_tensor_can_be_exported_and_written():
    tensor = Tensor(VALUES[:0])
    view = np.from_dlpack(tensor)
    tensor.copy_from(VALUES[:0])
    assert view.shape == (0,)


def test_a_queued_copy_has_reached_the_view_on_return(sim):
    sim.configure("lazy,poison")
    stream = core.Stream("sim:0")
    tensor = Tensor(VALUES * 0)
    tensor.copy_from(Tensor(VALUES, "sim:0"), stream)
    view = np.from_dlpack(tensor)
    np.testing.assert_array_equal(view, VALUES)
    tensor.copy_from(Tensor(-VALUES, "sim:0"), stream)
    np.testing.assert_array_equal(view, -VALUES)
    assert_same_memory(tensor, view, -VALUES)


def test_a_queued_copy_does_not_see_later_writes_through_a_view(sim):
    sim.configure("lazy,poison")
    stream = core.Stream("sim:0")
    tensor = Tensor(VALUES)
    before_export = tensor.to("sim:0", stream)
    view = np.from_dlpack(tensor)
    moved = tensor.to("sim:0", stream)
    filled = Tensor(VALUES * 0, "sim:0")
    filled.copy_from(tensor, stream)
    view[:] = -1
    np.testing.assert_array_equal([before_export.numpy(), moved.numpy(), filled.numpy()], [VALUES] * 3)


@pytest.mark.parametrize(
    "make_copy", [Tensor, Tensor.numpy, np.asarray, copy.copy, lambda tensor: tensor.to("cpu")]
)
def test_a_copy_is_independent_of_the_exports(make_copy):
    tensor = Tensor(VALUES)
    earlier = make_copy(tensor)
    view = np.from_dlpack(tensor)
    later = make_copy(tensor)
    view[:] = -1
    np.testing.assert_array_equal([np.asarray(earlier), np.asarray(later)], [VALUES, VALUES])
    np.from_dlpack(later)[:] = -2
    np.testing.assert_array_equal(tensor.numpy(), [-1] * 6)


def test_a_tensor_copies_its_array():
    array = VALUES.copy()
    tensor = Tensor(array)
    array[:] = -1
    np.testing.assert_array_equal(tensor.numpy(), VALUES)


def test_a_model_reads_what_a_view_wrote(images):
    model = oarlock.load(DIGITS)
    tensor = Tensor(images * 0)
    view = np.from_dlpack(tensor)
    model.run({"image": tensor})
    view[:] = images
    assert_matches(model.run({"image": tensor}), arrays(DIGITS / "expected.npz"))
    assert_same_memory(tensor, view, images)


def test_parameters_belong_to_the_caller():
    model = oarlock.load(ROOT / "tests/training/sgd")
    before = copy.deepcopy(model.parameters())
    for array in model.parameters().values():
        array[...] = 7
    np.testing.assert_equal(model.parameters(), before)


def test_the_backward_block_sees_what_the_forward_block_saw():
    blocks = [(GRADIENTS / f"{name}.pdmodel").read_bytes() for name in ("forward", "backward")]
    pair = oarlock.ProgramPair(*blocks)
    expected = arrays(GRADIENTS / "expected.npz")
    loss, *gradients = expected
    inputs = arrays(GRADIENTS / "inputs.npz")
    tensor = Tensor(inputs["image"])
    view = np.from_dlpack(tensor)
    scope = inputs | {"image": tensor}

    pair.forward(scope, [loss])
    for array in [view, *inputs.values()]:
        array[...] = 0
    pair.backward(scope, gradients)
    assert_matches([scope[name].numpy() for name in expected], expected)
    assert_same_memory(tensor, view, inputs["image"])


@needs_linux
def test_an_exported_tensor_refuses_to_move():
    imported = Tensor.open_shared(Tensor(-VALUES).share())
    tensor = Tensor(VALUES)
    view = np.from_dlpack(tensor)
    for move in [
        tensor.share,
        lambda: tensor._share_filename(False),
        lambda: tensor._share_filename(True),
        lambda: tensor._share_buffer_with(imported, (24, 10, [6], [], 0)),
    ]:
        with pytest.raises(oarlock.Error, match="DLPack exports"):
            move()
    assert_same_memory(tensor, view, VALUES)
    del view
    np.testing.assert_array_equal(Tensor.open_shared(tensor.share()).numpy(), VALUES + 1)


@needs_linux
def test_a_shared_tensor_can_be_exported_and_shared_again():
    tensor = Tensor(VALUES)
    first = Tensor.open_shared(tensor.share())
    view = np.from_dlpack(tensor)
    Tensor.open_shared(tensor.share()).copy_from(-VALUES)
    assert_same_memory(tensor, view, -VALUES)
    tensor.copy_from(VALUES)
    np.testing.assert_array_equal([view, first.numpy()], [VALUES, VALUES])
