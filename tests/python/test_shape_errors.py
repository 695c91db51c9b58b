"""A shape error speaks of the model as its file has it, whatever the optimiser has made of it."""

import numpy as np
import oarlock
import pytest
from conftest import FIXTURES
from pir import Program

WRITERS = ["paddle2-legacy", "paddle3-pir"]


def error_of(model, inputs):
    with pytest.raises(oarlock.InvalidArgumentError) as raised:
        model.run(inputs)
    return str(raised.value)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("shape", [(2, 3, 10, 16), (2, 3, 16, 14), (1, 5, 16, 16)])
def test_an_error_is_the_same_with_and_without_the_optimiser(writer, shape, place):
    path = FIXTURES / writer / "detector"
    inputs = {"image": np.zeros(shape, "float32")}
    error = error_of(oarlock.load(path, place=place), inputs)
    assert error == error_of(oarlock.load(path, optimize=False), inputs)
    assert f'the input "image" has shape {list(shape)}' in error


@pytest.mark.parametrize("writer", WRITERS)
def test_images_are_shown_channels_first(writer):
    model = oarlock.load(FIXTURES / writer / "detector")
    error = error_of(model, {"image": np.zeros((2, 3, 10, 16), "float32")})
    assert "[2, 18, 5, 8]" in error and "[2, 18, 6, 8]" in error


def test_shapes_that_depend_on_data_are_shown_too():
    program = Program()
    mask = program.input("mask", 1)
    table = program.input("table", 2)
    found = program.op("nonzero", mask, rank=2, element="i64")
    positions = program.op("cast", found, rank=2, dtype="float32")
    program.fetch(program.op("add", positions, table, rank=2), 2)

    inputs = {"mask": np.array([1, 0, 1, 1], "float32"), "table": np.zeros((2, 5), "float32")}
    error = error_of(program.load(), inputs)
    assert "with the operands float32[3, 1], float32[2, 5]" in error
    assert 'the input "mask" has shape [4]' in error and 'the input "table" has shape [2, 5]' in error
