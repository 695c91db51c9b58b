"""Every fixture gives Paddle's answers, however it is run."""

import functools
import os
import re
import subprocess

import numpy as np
import oarlock
import pytest
from conftest import DIGITS, OARLOCK, arrays, assert_matches, recorded_calls


def test_one_model_follows_changing_shapes(fixture):
    model, calls = oarlock.load(fixture), list(recorded_calls(fixture))
    assert len(calls) == 2
    for inputs, expected in calls * 2:
        assert [spec.name for spec in model.outputs] == list(expected)
        assert_matches(model.run(inputs), expected)


@functools.cache
def instruction_sets():
    """The instruction sets that this processor has, as `oarlock devices` lists them."""
    report = subprocess.check_output([*OARLOCK, "devices"], text=True, timeout=120)
    return re.search(r"using \S+ \(of (.*)\)", report)[1].split(", ")


@pytest.mark.parametrize("variant", ["portable", "avx2", "avx512", "reference"])
def test_every_kind_of_kernel(fixture, variant, command, tmp_path):
    if variant != "reference" and variant not in instruction_sets():
        pytest.skip(f"this processor lacks {variant}")
    inputs, expected = next(recorded_calls(fixture))
    np.savez(tmp_path / "in.npz", **inputs)
    flags = ["--no-optimize"] if variant == "reference" else []
    environment = os.environ | {"OARLOCK_MAX_ISA": "" if variant == "reference" else variant}
    command("run", fixture, "--inputs", "in.npz", "--output", "out.npz", *flags, env=environment)
    outputs = arrays(tmp_path / "out.npz")
    assert list(outputs) == list(expected)
    assert_matches(list(outputs.values()), expected)


def test_the_example_reads_its_digits(images):
    outputs = oarlock.load(DIGITS).run({"image": images})
    assert_matches(outputs, arrays(DIGITS / "expected.npz"))
    assert outputs[0].argmax(1).tolist() == list(range(10))


def test_no_export_keeps_a_stack_trace(fixture):
    for file in [*fixture.glob("model.*"), *DIGITS.glob("model.*")]:
        assert b"callstack" not in file.read_bytes()
