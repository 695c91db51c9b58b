"""A few draws of every recipe. `cargo xtask differential` takes many."""

import compare
from conftest import from_xtask


def test_drawn_cases_get_both_paddles_answers(tmp_path):
    compare.export(
        {name: from_xtask(f"{name.upper()}_PYTHON") for name in ("paddle2", "paddle3")}, tmp_path, (0, 4)
    )
    count, faults = compare.faults(tmp_path)
    assert faults == {}
    assert count > 1000, "Paddle refused too many of the draws"
