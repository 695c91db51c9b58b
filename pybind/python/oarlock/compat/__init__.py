"""Serves oarlock under the name `paddle`, so that programs written for Paddle Inference run unchanged.

It is opt-in, and writes no file. Use `python -m oarlock.compat SCRIPT`, call `install` before the first
import of `paddle`, or put the folder that `python -m oarlock.compat --path` prints on `PYTHONPATH`.
"""

import os
import sys

import oarlock

__all__ = ["install", "path"]


def path() -> str:
    """The folder that holds the stand-in `paddle` package."""
    return os.path.join(os.path.dirname(__file__), "site")


def install() -> None:
    """Makes `import paddle` find the stand-in, in this process and in those that multiprocessing starts."""
    loaded = sys.modules.get("paddle")
    if loaded is not None and not hasattr(loaded, "__oarlock__"):
        raise oarlock.UnavailableError(
            "Unavailable: Paddle is already imported, so call oarlock.compat.install() earlier"
        )
    sys.path[:] = [path(), *(entry for entry in sys.path if entry != path())]
