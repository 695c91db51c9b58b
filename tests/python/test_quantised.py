"""What Paddle's quantisation tools write is loaded, keeps its integers, and gives Paddle's answers."""

import json
import os

import numpy as np
import oarlock
import pytest
from conftest import ROOT, arrays, assert_matches, recorded_calls

EXPORTS = sorted((ROOT / "tests/quantised").glob("*/*"))


@pytest.fixture(params=EXPORTS, ids=lambda path: f"{path.name}-{path.parent.name}")
def export(request):
    return request.param


@pytest.mark.parametrize("variant", ["", "portable", "avx2", "reference"])
def test_every_kind_of_kernel_gives_paddles_answers(export, variant, command, tmp_path):
    inputs, expected = next(recorded_calls(export))
    np.savez(tmp_path / "in.npz", **inputs)
    flags = ["--no-optimize"] if variant == "reference" else []
    environment = os.environ | {"OARLOCK_MAX_ISA": "" if variant == "reference" else variant}
    command("run", export, "--inputs", "in.npz", "--output", "out.npz", *flags, env=environment)
    assert_matches(list(arrays(tmp_path / "out.npz").values()), expected)


def test_inspect_shows_the_integers(export, command):
    if "using avx" not in command("devices"):
        pytest.skip("this processor has no int8 kernels")
    environment = os.environ | {"OARLOCK_MAX_ISA": "avx2"}
    operators = json.loads(command("inspect", export, "--json", env=environment))["ops"]
    products = [op for op in operators if "conv2d" in op["name"] or "matmul" in op["name"]]
    # A depthwise convolution between these two may be apart from them, and sums in floats.
    assert products[0]["precision"] == products[-1]["precision"] == "int8"
    assert "reference" not in [op["kernel"] for op in operators]


def test_the_weights_of_another_export_are_refused():
    program, weights = (ROOT / "tests/quantised/paddle2" / name for name in ("ptq-fake", "ptq-linear"))
    with pytest.raises(oarlock.Error, match="the weights do not match the program"):
        oarlock.load(program, params=weights / "model.pdiparams")
