"""`memory_limit` covers all that a call works in, and never refuses a call for what earlier ones left."""

import numpy as np
import oarlock
import pytest
from conftest import DIGITS, ROOT, arrays
from pir import Program

MIB = 1 << 20


def held():
    return oarlock.core.memory_stats("cpu")["allocated"]


def smallest_limit(load, inputs):
    """The least limit under which a fresh model takes these inputs."""
    refused = 0
    accepted = 256 * MIB
    while accepted - refused > 1:
        limit = (refused + accepted) // 2
        try:
            load(limit).run(inputs)
            accepted = limit
        except MemoryError:
            refused = limit
    return accepted


def two_branches(limit, prints=False):
    """A model whose arena grows with the input `a`, and whose outputs grow with `b`."""
    program = Program()
    a = program.input("a", 2)
    b = program.input("b", 1)
    hidden = program.op("tanh", a, rank=2)
    program.fetch(program.op("matmul", hidden, hidden, rank=2, transpose_x=False, transpose_y=True), 2)
    result = program.op("tanh", b, rank=1)
    if prints:
        # This has an effect, so that a refused call cannot simply be made again.
        result = program.op("print", result, rank=1, first_n=1, message="", summarize=1)
    program.fetch(result, 1)
    return program.load(threads=1, memory_limit=limit)


def test_the_scratch_of_every_thread_counts_and_is_released():
    program = Program()
    queries = program.input("queries", 2)
    gallery = program.input("gallery", 2)
    program.fetch(program.op("matmul", queries, gallery, rank=2, transpose_x=False, transpose_y=True), 2)
    inputs = {"queries": np.ones((64, 512), "float32"), "gallery": np.ones((8000, 512), "float32")}

    before = held()
    model = program.load(threads=8, memory_limit=12 * MIB)
    for _ in range(3):
        assert model.run(inputs)[0][-1, -1] == 512
        assert held() - before <= 12 * MIB
    model.release_memory()
    assert held() <= before


def test_smaller_calls_leave_room_for_the_largest_that_fits(images):
    def load(limit):
        return oarlock.load(DIGITS, threads=1, memory_limit=limit)

    def batch(size):
        return {"image": np.tile(images, (size, 1, 1, 1))}

    model = load(smallest_limit(load, batch(400)))
    for size in [90, 150, 250, 400, 100, 400]:
        model.run(batch(size))


@pytest.mark.parametrize("prints", [False, True])
def test_an_arena_that_another_shape_needed_makes_way(prints):
    large_arena = {"a": np.ones((2, MIB // 8), "float32"), "b": np.ones(1, "float32")}
    large_output = {"a": np.ones((2, 2), "float32"), "b": np.ones(4 * MIB, "float32")}

    def load(limit):
        return two_branches(limit, prints)

    model = load(max(smallest_limit(load, inputs) for inputs in (large_arena, large_output)))
    for inputs in [large_arena, large_output, large_arena, large_output]:
        model.run(inputs)


def test_a_training_step_that_fits_once_fits_after_other_batches():
    folder = ROOT / "tests/training/sgd"

    def load(limit):
        return oarlock.load(folder, threads=1, memory_limit=limit)

    def batch(size):
        return {name: np.concatenate([array] * size) for name, array in arrays(folder / "inputs.npz").items()}

    model = load(smallest_limit(load, batch(16)))
    for size in [4, 8, 12, 16, 16]:
        model.run(batch(size))


def test_a_later_steps_scratch_makes_way_in_a_call_with_effects():
    def load(limit):
        program = Program()
        wide = program.input("wide", 2)
        rows = program.input("rows", 2)
        # The inverse frees its buffers, but the product packs its operand in scratch that is kept.
        program.fetch(program.op("inverse", wide, rank=2), 2)
        product = program.op("matmul", rows, rows, rank=2, transpose_x=False, transpose_y=True)
        program.fetch(program.op("print", product, rank=2, first_n=1, message="", summarize=1), 2)
        return program.load(threads=1, memory_limit=limit)

    inputs = {"wide": np.eye(128, dtype="float32"), "rows": np.ones((32, 256), "float32")}
    model = load(smallest_limit(load, inputs))
    for _ in range(2):
        assert model.run(inputs)[1][0, 0] == 256
