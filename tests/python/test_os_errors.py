"""A failure that the operating system reports is an `oarlock.Error` and the matching `OSError`."""

import contextlib
import errno
import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np
import oarlock
import pytest
from conftest import DIGITS
from oarlock import _errors
from oarlock.inference import Config

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the codes are Linux's")

PROGRAM = DIGITS / "model.json"
NOBODY = 65534


@pytest.fixture(scope="module")
def model():
    """It has its weights in memory, so saving them reads no file."""
    return oarlock.load_bytes(PROGRAM.read_bytes(), (DIGITS / "model.pdiparams").read_bytes())


def assert_describes(error, code):
    assert isinstance(error, oarlock.Error)
    assert isinstance(error, type(OSError(code, "")))
    assert (error.errno, error.strerror) == (code, os.strerror(code))


@contextlib.contextmanager
def fails_with(code, also=oarlock.Error, match=None):
    with pytest.raises(also, match=match) as caught:
        yield
    assert_describes(caught.value, code)


@contextlib.contextmanager
def limited(kind, limit):
    soft, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(kind, (soft, hard))


@contextlib.contextmanager
def unprivileged():
    """Permissions do not bind root, so root becomes another user meanwhile."""
    user = os.geteuid()
    try:
        os.seteuid(user or NOBODY)
    except OSError:
        pytest.skip("root cannot become another user here")
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_full_disk(model):
    with fails_with(errno.ENOSPC, match=r"(?s)^External: No space left.*while writing /dev/full"):
        model.save_parameters("/dev/full")


def test_a_read_only_folder(model):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        with fails_with(errno.EACCES), unprivileged():
            model.save_parameters(f"{folder}/saved")


def test_a_file_that_is_too_large(model, tmp_path):
    with fails_with(errno.EFBIG), limited(resource.RLIMIT_FSIZE, 100):
        model.save_parameters(tmp_path / "saved")
    assert not list(tmp_path.iterdir())


def test_too_many_open_files(model, tmp_path):
    tensor = oarlock.Tensor(np.zeros(4))
    for action in [
        lambda: oarlock.load(PROGRAM),
        lambda: oarlock.load(DIGITS),
        lambda: model.save_parameters(tmp_path / "saved"),
        tensor.share,
    ]:
        with fails_with(errno.EMFILE), limited(resource.RLIMIT_NOFILE, 0):
            action()


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("absent", errno.ENOENT),
        ("file/below", errno.ENOTDIR),
        ("loop", errno.ELOOP),
        pytest.param("x" * 300, errno.ENAMETOOLONG, id="long"),
    ],
)
def test_a_path_that_leads_nowhere(tmp_path, name, code):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with fails_with(code):
        oarlock.load(PROGRAM, tmp_path / name)
    with fails_with(code, also=oarlock.NotFoundError):
        oarlock.load(tmp_path / name)
    with fails_with(code, also=oarlock.NotFoundError):
        Config(tmp_path / name)


def test_saving_over_a_folder(model, tmp_path):
    with fails_with(errno.EISDIR, also=oarlock.InvalidArgumentError, match="is a folder"):
        model.save_parameters(tmp_path)


def test_missing_weights(tmp_path):
    (tmp_path / "model.json").write_bytes(PROGRAM.read_bytes())
    with fails_with(errno.ENOENT, also=oarlock.NotFoundError, match="the weights are missing"):
        oarlock.load(tmp_path)


def test_a_folder_that_may_not_be_entered():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0)
        with fails_with(errno.EACCES, match="Permission denied"), unprivileged():
            oarlock.load(f"{folder}/model")


def test_other_failures_are_not_os_errors():
    with pytest.raises(oarlock.InvalidArgumentError) as caught:
        oarlock.load_bytes(b"{}")
    assert not isinstance(caught.value, OSError)


def test_every_kind_keeps_its_class_with_every_code_and_pickles():
    kinds = _errors._CLASSES | {"External": oarlock.Error, "PermissionDenied": oarlock.Error}
    for kind, kind_class in kinds.items():
        for code in [None, *errno.errorcode]:
            error = _errors.from_kind(kind, "what happened", code)
            error.remark = "kept"
            copy = pickle.loads(pickle.dumps(error))
            assert isinstance(copy, kind_class) and type(copy) is type(error)
            assert (str(copy), copy.args, copy.remark) == ("what happened", ("what happened",), "kept")
            if code is not None:
                assert_describes(copy, code)


def test_another_process_can_unpickle_a_combined_class():
    error = _errors.from_kind("InvalidArgument", "the path is a folder", errno.EISDIR)
    script = (
        "import pickle, sys\n"
        "error = pickle.load(sys.stdin.buffer)\n"
        "print(isinstance(error, ValueError), isinstance(error, IsADirectoryError), error.errno, error)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(error))
    assert printed.decode() == f"True True {errno.EISDIR} the path is a folder\n"
