"""The time of `import oarlock` beyond NumPy's, and how loading grows with a program's size."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from program import Program

MAX_IMPORT_SECONDS, MAX_GROWTH = 0.05, 15
MEASURE = """
import sys, time, numpy
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
{setup}
before, start = peak(), time.perf_counter()
{work}
print(time.perf_counter() - start, peak() - before)
"""


def measure(setup: str, work: str) -> tuple[float, float]:
    """The median seconds and megabytes, over fresh processes."""
    line = [sys.executable, "-c", MEASURE.format(setup=setup, work=work)]
    runs = [subprocess.check_output(line).split() for _ in range(5)]
    seconds, megabytes = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return seconds, megabytes


def save_residual_chain(folder: Path, operators: int) -> None:
    program, numbers = Program(), np.random.default_rng(0)
    x = program.op("data", declared=[-1, 8], name="x")
    for _ in range(operators // 4):
        weight = program.parameter(numbers.random((8, 8), np.float32))
        x = program.op("add", program.op("relu", program.op("matmul", x, weight)), x)
    program.save(folder, x)


def main() -> int:
    importing, _ = measure("", "import oarlock, oarlock.inference")
    print(f"import: {importing * 1e3:.1f} ms")
    loads = []
    for operators in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            save_residual_chain(Path(folder), operators)
            seconds, megabytes = measure("import oarlock", f"model = oarlock.load({folder!r})")
        print(f"{operators} operators: {seconds * 1e3:.0f} ms, {megabytes:.0f} MB")
        loads.append(seconds)
    print(f"growth: {loads[1] / loads[0]:.1f}")
    return importing > MAX_IMPORT_SECONDS or loads[1] > MAX_GROWTH * loads[0]


if __name__ == "__main__":
    sys.exit(main())
