"""A file that asks for more memory than the process has gets an error, and does not abort the process."""

import shutil
import struct
import subprocess
import sys

import pytest
from conftest import DIGITS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space as Linux does")

MIB = 1 << 20
LOAD_WITH_LITTLE_MEMORY = """
import resource, sys, oarlock
with open("/proc/self/statm") as sizes:
    limit = int(sizes.read().split()[0]) * resource.getpagesize() + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    oarlock.load(sys.argv[1], threads=1)
except oarlock.ResourceExhaustedError as error:
    print(error)
"""


def assert_refused(program, purpose):
    command = [sys.executable, "-c", LOAD_WITH_LITTLE_MEMORY, program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert f"bytes for {purpose}" in done.stdout


def write_sparse(path, head, size):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)


def field(tag, payload):
    """A length-delimited protobuf field. Its length always takes four bytes."""
    length = [len(payload) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)] + [len(payload) >> 21]
    return bytes([tag << 3 | 2, *length]) + payload


def test_a_large_program_file(tmp_path):
    write_sparse(tmp_path / "model.json", b"{", 500 * MIB)
    assert_refused(tmp_path / "model.json", "the program's file")


def test_a_small_pir_file_that_is_large_once_parsed(tmp_path):
    arguments = ",".join(['{"#":1}'] * 500_000)
    program = '{"regions":[{"blocks":[{"args":[' + arguments + '],"ops":[]}]}]}'
    (tmp_path / "model.json").write_text(
        '{"base_code":{"magic":"pir","version":4},"program":' + program + "}"
    )
    assert_refused(tmp_path / "model.json", "the parsed program")


def test_a_small_legacy_file_that_is_large_once_parsed(tmp_path):
    block_index = b"\x08\x00"
    empty_attributes = b"\x22\x00" * 1_000_000
    (tmp_path / "model.pdmodel").write_bytes(field(1, block_index + field(4, empty_attributes)))
    assert_refused(tmp_path / "model.pdmodel", "the parsed program")


def test_a_weight_with_a_large_lod(tmp_path):
    shutil.copy(DIGITS / "model.json", tmp_path)
    write_sparse(tmp_path / "model.pdiparams", struct.pack("<IQQ", 0, 1, 500 * MIB), 501 * MIB)
    assert_refused(tmp_path / "model.json", "LoD offsets")
