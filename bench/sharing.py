"""Passing 64 MiB to another process through a multiprocessing pipe, until that process has it and says so."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
import oarlock

ELEMENTS = 16 << 20
REQUIRED_LEAD = 50


def receive(pipe: Connection) -> None:
    # Each is dropped before the next comes, so that every send pays for a new mapping.
    while pipe.recv() is not None:
        pipe.send(True)


def median_time(pipe: Connection, make: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        message = make()
        start = time.perf_counter()
        pipe.send(message)
        pipe.recv()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> int:
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    context.Process(target=receive, args=(theirs,), daemon=True).start()
    array = np.arange(ELEMENTS, dtype="f4")
    shared = oarlock.Tensor(array)
    median_time(pipe, lambda: shared, 1)
    times = {
        "NumPy array": median_time(pipe, lambda: array, 15),
        "Tensor, first send": median_time(pipe, lambda: oarlock.Tensor(array), 15),
        "Tensor, already shared": median_time(pipe, lambda: shared, 201),
    }
    pipe.send(None)
    print("| Sent | ms | Lead |\n| --- | ---: | ---: |")
    for name, seconds in times.items():
        print(f"| {name} | {seconds * 1e3:.2f} | {times['NumPy array'] / seconds:.1f} |")
    return times["NumPy array"] < REQUIRED_LEAD * times["Tensor, already shared"]


if __name__ == "__main__":
    sys.exit(main())
