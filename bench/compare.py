"""Time oarlock beside Paddle Inference, ONNX Runtime and OpenVINO, on the same models in one run.

`cargo xtask bench peers` prepares the models and the environment, and runs this. Each engine
lives in its own process and they take turns, so drift in the machine's speed hits all alike. A call is
NumPy in, NumPy out. An engine whose answer differs from Paddle's plain kernels is not timed.

"lead" is the fastest peer's time over oarlock's: above 1, oarlock is ahead. With --geomean or --worst
the exit status says whether the leads reach those figures. --cold measures a new process instead:
import, load and first answer, and its peak memory, which --leanest wants below every peer's.

Engines compute in float32. With --fast, oarlock has precision="fast" and OpenVINO its own default. Then
oarlock's relative error (L2) may be 1e-2, and a peer's 1e-1. The int8 workloads are quantised exports, which
each engine runs in integers as far as it can. They stay out of the mean.
"""

import argparse
import fnmatch
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, Feeds, Outputs, Spec
from numpy.typing import NDArray

TIMED = ("oarlock", "paddle", "onnxruntime", "openvino")
TURN_SECONDS = 0.15
SETTLE_SECONDS = 0.25  # Paddle's OpenMP threads spin for 0.2 s after a call.


@dataclass(frozen=True)
class Workload:
    model: str
    shapes: tuple[tuple[int, ...], ...]  # One pass calls the model once at each shape.
    dtype: str = "float32"
    quantised: bool = False

    def feeds(self) -> list[Feeds]:
        generator = np.random.default_rng(0)
        low, high = (-1, 1) if self.dtype == "float32" else (0, 1000)
        return [{"x": generator.uniform(low, high, shape).astype(self.dtype)} for shape in self.shapes]

    def spec(self, models: Path, threads: int, fast: bool) -> Spec:
        files = (str(models / self.model / f"inference.{kind}") for kind in ("pdmodel", "pdiparams", "onnx"))
        program, params, onnx = files
        fixed_shapes = {"x": self.shapes[0]} if len(self.shapes) == 1 else None
        return Spec(program, params, onnx, threads, fixed_shapes, fast, self.quantised)


WORKLOADS = {
    "det": Workload("det", ((1, 3, 640, 640),)),
    "det-mixed": Workload("det", ((1, 3, 320, 480), (1, 3, 736, 544), (1, 3, 256, 928))),
    "rec": Workload("rec", ((1, 3, 48, 320),)),
    "rec-mixed": Workload("rec", ((6, 3, 48, 320), (2, 3, 48, 617), (1, 3, 48, 1011))),
    "cls": Workload("cls", ((6, 3, 48, 192),)),
    "mobilenet": Workload("mobilenet", ((1, 3, 224, 224),)),
    "resnet50": Workload("resnet50", ((1, 3, 224, 224),)),
    "minilm": Workload("minilm", ((1, 128),), "int64"),
    "mlp": Workload("mlp", ((1, 16),)),
    "mobilenet-int8": Workload("mobilenet-int8", ((1, 3, 224, 224),), quantised=True),
    "resnet50-int8": Workload("resnet50-int8", ((1, 3, 224, 224),), quantised=True),
}
# The mean is over the models in floats. "mlp" measures only the cost of a call.
OUTSIDE_THE_MEAN = {"mlp"} | {name for name, workload in WORKLOADS.items() if workload.quantised}
# An error of one bit can move a quantised value by a whole step, and random weights amplify that
# from layer to layer.
QUANTISED_ERROR = 0.5


def peak_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def serve(engine: str, workload: Workload, spec: Spec, pipe: Connection) -> None:
    quiet = os.open(os.devnull, os.O_WRONLY)
    os.dup2(quiet, 1)
    os.dup2(quiet, 2)
    try:
        calls = workload.feeds()
        start = time.perf_counter()
        run = ENGINES[engine](spec)
        answers = [[np.array(out) for out in run(feeds)] for feeds in calls]
        pipe.send((answers, time.perf_counter() - start, peak_megabytes()))
    except Exception as error:  # A peer that cannot run a model is a result, not a reason to stop.
        pipe.send(f"{type(error).__name__}: {error}")
        return
    while pipe.recv():
        passes: list[float] = []
        while len(passes) < 3 or sum(passes) < TURN_SECONDS:
            start = time.perf_counter()
            for feeds in calls:
                run(feeds)
            passes.append(time.perf_counter() - start)
        pipe.send(statistics.median(passes))


@contextmanager
def worker(engine: str, workload: Workload, spec: Spec) -> Iterator[tuple[Any, Callable[[], float]]]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(engine, workload, spec, theirs), daemon=True)
    process.start()
    theirs.close()

    def turn() -> float:
        ours.send(True)
        seconds: float = ours.recv()
        time.sleep(SETTLE_SECONDS if engine == "paddle" else SETTLE_SECONDS / 4)
        return seconds

    try:
        try:
            first = ours.recv()
        except EOFError:
            first = "the process died"
        yield first, turn
    finally:
        process.kill()
        process.join()


def allowed_error(engine: str, spec: Spec) -> float | None:
    """The relative L2 error that an engine may have, or None if it must agree in every element."""
    if spec.quantised:
        return QUANTISED_ERROR
    if spec.fast:
        return 1e-2 if engine == "oarlock" else 1e-1
    return None


def is_close(got: NDArray[Any], want: NDArray[Any], error: float | None) -> bool:
    if error is None:
        return np.allclose(got, want, rtol=1e-3, atol=2e-3)
    return bool(np.linalg.norm(got - want) <= error * np.linalg.norm(want))


def agrees(got: list[Outputs], want: list[Outputs], error: float | None) -> bool:
    ours, theirs = ([array for outputs in calls for array in outputs] for calls in (got, want))
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and is_close(a, b, error) for a, b in zip(ours, theirs, strict=True)
    )


def measure(name: str, spec: Spec, rounds: int, cold: bool) -> dict[str, tuple[float, float]]:
    """Seconds and peak megabytes of each engine that answered correctly."""
    workload = WORKLOADS[name]
    with worker("reference", workload, spec) as (first, _):
        if isinstance(first, str):
            sys.exit(f"{name}: no reference answer: {first}")
        want = first[0]
    with ExitStack() as stack:
        firsts, turns = {}, {}
        for engine in TIMED:
            first, turn = stack.enter_context(worker(engine, workload, spec))
            if isinstance(first, str) or not agrees(first[0], want, allowed_error(engine, spec)):
                why = first.splitlines()[0][:120] if isinstance(first, str) else "wrong answer"
                print(f"  {name}: {engine} left out: {why}", file=sys.stderr)
            else:
                firsts[engine], turns[engine] = first[1:], turn
        if cold:
            return firsts
        samples = [{engine: turn() for engine, turn in turns.items()} for _ in range(rounds)]
        return {e: (statistics.median(s[e] for s in samples), firsts[e][1]) for e in turns}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", type=Path, help="the folder that prepare.py filled")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="*", help="globs over workload names, separated by commas")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--geomean", type=float, default=0.0)
    parser.add_argument("--worst", type=float, default=0.0)
    parser.add_argument("--leanest", action="store_true")
    args = parser.parse_args()

    print(f"{'ms (peak MB)':<14}", *(f"{engine:>18}" for engine in TIMED), f"{'lead':>6}")
    leads, heavier = {}, []
    for name, workload in WORKLOADS.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in args.only.split(",")):
            continue
        found = measure(name, workload.spec(args.models, args.threads, args.fast), args.rounds, args.cold)
        peers = [seconds for engine, (seconds, _) in found.items() if engine != "oarlock"]
        leads[name] = min(peers) / found["oarlock"][0] if peers and "oarlock" in found else 0.0
        if min(found, key=lambda engine: found[engine][1], default=None) != "oarlock":
            heavier.append(name)
        cells = (f"{found[e][0] * 1e3:.4g} ({found[e][1]:.0f})" if e in found else "-" for e in TIMED)
        print(f"{name:<14}", *(f"{cell:>18}" for cell in cells), f"{leads[name]:6.2f}", flush=True)
    if not leads:
        parser.error(f"no workload matches {args.only}")
    counted = [lead for name, lead in leads.items() if name not in OUTSIDE_THE_MEAN] or list(leads.values())
    mean, worst = math.prod(counted) ** (1 / len(counted)), min(leads, key=leads.__getitem__)
    summary = f"{args.threads} thread(s): geometric mean lead {mean:.2f}, worst {leads[worst]:.2f} ({worst})"
    print(f"{summary}; leanest on {len(leads) - len(heavier)} of {len(leads)}")
    sys.exit(mean < args.geomean or leads[worst] < args.worst or (args.leanest and bool(heavier)))


if __name__ == "__main__":
    main()
