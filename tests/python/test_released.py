"""Every Python name and command flag of each release still exists. See tests/released/README.md."""

import subprocess
import sys

import oarlock
import pytest
from conftest import DIGITS, ROOT

RELEASED = ROOT / "tests/released"
LISTINGS = sorted(RELEASED.glob("python-*.txt"))


def parse(listing):
    """The set of (name, fact) pairs in a listing."""
    entries = (line.split(": ", 1) for line in listing.splitlines())
    return {(name, fact) for name, facts in entries for fact in facts.split("; ")}


@pytest.fixture(scope="module")
def released():
    assert LISTINGS
    return set().union(*(parse(listing.read_text()) for listing in LISTINGS))


def is_choice(fact):
    return fact.startswith("accepts ")


def test_every_released_name_and_flag_exists(released):
    lister = subprocess.run([sys.executable, RELEASED / "list_python.py"], capture_output=True, text=True)
    assert lister.returncode == 0, lister.stderr
    lost = [f"{name}: {fact}" for name, fact in released - parse(lister.stdout) if not is_choice(fact)]
    assert sorted(lost) == []


def test_every_released_choice_of_a_flag_is_accepted(released, command):
    """The choices are tried, as the help need not show one that is kept only as an alias."""
    choices = sorted((name, fact) for name, fact in released if is_choice(fact))
    assert choices
    for name, fact in choices:
        subcommand, flag = name.removeprefix("$ oarlock ").split()
        assert command(subcommand, DIGITS, flag, fact.removeprefix("accepts "))


def test_the_released_options_of_load_are_accepted():
    """The signatures show these only as `**options`."""
    options = {"fallback": True, "tf32": False, "optimize": True, "memory_limit": None}
    oarlock.load(DIGITS, **options)
    program = (DIGITS / "model.json").read_bytes()
    oarlock.load_bytes(program, (DIGITS / "model.pdiparams").read_bytes(), **options)
