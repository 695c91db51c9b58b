"""Choosing a precision, in each interface."""

import json
import os

import numpy as np
import oarlock
import pytest
from conftest import DIGITS
from oarlock.inference import Config, create_predictor
from pir import Program

VARIABLE = "OARLOCK_PRECISION"


def from_path(**options):
    return oarlock.load(DIGITS, **options)


def from_bytes(**options):
    program = (DIGITS / "model.json").read_bytes()
    params = (DIGITS / "model.pdiparams").read_bytes()
    return oarlock.load_bytes(program, params, **options)


@pytest.mark.parametrize("load", [from_path, from_bytes])
@pytest.mark.parametrize(
    ("variable", "options", "expected"),
    [
        ("", {}, "exact"),
        ("", {"precision": "fast"}, "fast"),
        ("fast", {}, "fast"),
        ("fast", {"precision": None}, "fast"),
        ("fast", {"precision": "exact"}, "exact"),
        ("half", {"precision": "fast"}, "fast"),
    ],
)
def test_a_choice_wins_over_the_environment(monkeypatch, images, load, variable, options, expected):
    monkeypatch.setenv(VARIABLE, variable)
    model = load(**options)
    assert model.precision == expected
    assert model.run({"image": images})[0].argmax(1).tolist() == list(range(10))


def test_a_bad_precision_names_its_source(monkeypatch):
    with pytest.raises(oarlock.InvalidArgumentError, match=r'precision "half" is not one of exact, fast'):
        from_path(precision="half")
    with pytest.raises(TypeError):
        from_path(precision=16)
    monkeypatch.setenv(VARIABLE, "half")
    with pytest.raises(oarlock.InvalidArgumentError, match=f'{VARIABLE} is "half"'):
        from_path()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("switch", [Config.enable_mkldnn_bfloat16, Config.enable_onednn_bfloat16])
def test_bfloat16_asks_for_fast(monkeypatch, switch):
    monkeypatch.setenv(VARIABLE, "exact")
    config = Config(DIGITS)
    assert create_predictor(config)._model.precision == "exact"
    switch(config)
    assert create_predictor(Config(config))._model.precision == "fast"


def test_an_unchanged_client_follows_the_environment(monkeypatch):
    monkeypatch.setenv(VARIABLE, "fast")
    assert create_predictor(Config(DIGITS))._model.precision == "fast"


@pytest.mark.parametrize("args", [["run", "--inputs", DIGITS / "inputs.npz"], ["inspect"]])
def test_the_command_takes_a_precision(command, args):
    environment = os.environ | {VARIABLE: "half"}
    assert VARIABLE in command(*args, DIGITS, env=environment, status=1)
    command(*args, DIGITS, "--precision", "fast", env=environment)
    assert "exact, fast" in command(*args, DIGITS, "--precision", "half", status=2)


def test_inspect_shows_what_each_operator_computes_in(command):
    assert "precision" in command("inspect", DIGITS)
    ops = json.loads(command("inspect", DIGITS, "--json", "--precision", "exact"))["ops"]
    assert {op["precision"] for op in ops if op["name"] == "conv2d"} == {"float32"}
    assert all(op["precision"] is None for op in ops if op["kernel"] == "view")


def wide_layer(**options):
    """A product by weights so large that every processor with 16-bit kernels uses them."""
    program = Program()
    x = program.input("x", 2)
    ones = program.op("full", rank=2, shape=[512, 512], value=1.0, dtype="float32")
    triangle = program.op("tril", ones, rank=2, diagonal=0)
    program.fetch(program.op("matmul", x, triangle, rank=2, transpose_x=False, transpose_y=False), 2)
    return program.load(**options)


def test_fast_is_close_whatever_the_size_of_a_row_or_the_threads():
    sizes = np.array([[1], [1e-20], [1e20], [np.nan]], "f4")
    feeds = {"x": np.random.default_rng(0).standard_normal((4, 512), "f4") * sizes}
    (exact,) = wide_layer(precision="exact").run(feeds)
    (fast,) = wide_layer(precision="fast", threads=1).run(feeds)
    np.testing.assert_array_equal(wide_layer(precision="fast", threads=3).run(feeds)[0], fast)
    assert np.isnan(fast[3]).all()
    errors = np.linalg.norm((fast - exact)[:3] / sizes[:3], axis=1)
    assert (errors < 2e-3 * np.linalg.norm(exact[:3] / sizes[:3], axis=1)).all()
