"""Makes multiprocessing send a `Tensor` as the same memory."""

import functools
import os
from collections.abc import Callable
from multiprocessing import util
from multiprocessing.reduction import ForkingPickler

from oarlock._native import Tensor, remove_shared_names


def _open(ticket: bytes) -> Tensor:
    return Tensor.open_shared(ticket)


def _reduce(tensor: Tensor) -> tuple[Callable[[bytes], Tensor], tuple[bytes]]:
    return _open, (tensor.share(),)


@functools.cache
def _remove_names_at_exit(process: int) -> None:
    """Registers the removal once for each `process`, so that a forked child registers its own."""
    # Unlike `atexit`, this also runs in multiprocessing's children, which leave through `os._exit`.
    util.Finalize(None, remove_shared_names, exitpriority=-100)


def remove_names_at_exit() -> None:
    """Has the names of shared memory that this process makes removed when it exits."""
    _remove_names_at_exit(os.getpid())


def register() -> None:
    ForkingPickler.register(Tensor, _reduce)
