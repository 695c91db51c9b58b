"""oarlock beside eager PyTorch on one GPU, in float32 without TF32, from an array on the host to another.

Each network is written once and built for both, with the same seeded weights, so nothing is downloaded.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import oarlock
import torch
from program import Program
from torch.nn import functional


@dataclass
class Value:
    id: int
    shape: tuple[int, ...]


class Twins:
    """A program for oarlock, and the same steps for PyTorch."""

    def __init__(self, shape: tuple[int, ...], device: str) -> None:
        self.program, self.device, self.random = Program(), device, np.random.default_rng(0)
        self.input = Value(self.program.op("data", declared=list(shape), name="x"), shape)
        self.constants: dict[int, Any] = {}
        self.steps: list[tuple[int, Callable[..., Any], list[int]]] = []

    def weight(self, *shape: int, depth: int = 100) -> Value:
        array = (self.random.standard_normal(shape) / np.sqrt(depth)).astype("f4")
        value = Value(self.program.parameter(array), shape)
        self.constants[value.id] = torch.from_numpy(array).to(self.device)
        return value

    def step(self, function: Callable[..., Any], inputs: list[Value], result: int) -> Value:
        self.steps.append((result, function, [value.id for value in inputs]))
        return Value(
            result, tuple(function(*(torch.empty(value.shape, device="meta") for value in inputs)).shape)
        )

    def op(self, kind: str, function: Callable[..., Any], *inputs: Value, **attributes: Any) -> Value:
        return self.step(function, list(inputs), self.program.op(kind, *(x.id for x in inputs), **attributes))

    def conv(self, x: Value, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Value:
        inputs = x.shape[1] // groups
        weight, bias = (
            self.weight(outputs, inputs, size, size, depth=inputs * size * size),
            self.weight(outputs, 1, 1),
        )
        window: dict[str, Any] = {"strides": [stride] * 2, "paddings": [size // 2] * 2, "groups": groups}
        result = self.program.op("add", self.program.op("conv2d", x.id, weight.id, **window), bias.id)
        return self.step(
            lambda x, w, b: functional.conv2d(x, w, b.view(-1), stride, size // 2, 1, groups),
            [x, weight, bias],
            result,
        )

    def linear(self, x: Value, outputs: int, damping: int = 1) -> Value:
        weight, bias = self.weight(outputs, x.shape[-1], depth=x.shape[-1] * damping), self.weight(outputs)
        result = self.program.op("add", self.program.op("matmul", x.id, weight.id, transpose_y=True), bias.id)
        return self.step(functional.linear, [x, weight, bias], result)

    def normalise(self, x: Value) -> Value:
        width = x.shape[-1]
        function = lambda x, scale, shift: functional.layer_norm(x, [width], scale, shift)  # noqa: E731
        return self.op(
            "layer_norm", function, x, self.weight(width, depth=1), self.weight(width), begin_norm_axis=2
        )

    def in_torch(self, array: Any) -> Any:
        values = self.constants | {self.input.id: torch.from_numpy(array).to(self.device)}
        for result, function, inputs in self.steps:
            values[result] = function(*(values[value] for value in inputs))
        return values[self.steps[-1][0]].cpu().numpy()


def residual(net: Twins) -> Value:
    """The bottleneck blocks of ResNet-50."""
    relu = partial(net.op, "relu", torch.relu)
    x = relu(net.conv(relu(net.conv(net.input, 64, 7, 2)), 64, 3, 2))
    for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            branch = relu(net.conv(relu(net.conv(x, width, 1)), width, 3, 1 if block else stride))
            shortcut = x if block else net.conv(x, 4 * width, 1, stride)
            x = relu(net.op("add", torch.add, net.conv(branch, 4 * width, 1), shortcut))
    return net.conv(x, 16, 1)


def separable(net: Twins) -> Value:
    """Depthwise and pointwise layers, as in PP-OCR's backbones."""
    activate = partial(net.op, "hardswish", functional.hardswish)
    x = activate(net.conv(net.input, 16, 3, 2))
    for width, size, stride in [
        (32, 3, 1),
        (64, 3, 2),
        (64, 3, 1),
        (128, 3, 2),
        (128, 3, 1),
        (256, 5, 2),
        (256, 5, 1),
    ]:
        x = activate(net.conv(activate(net.conv(x, x.shape[1], size, stride, x.shape[1])), width, 1))
    return net.conv(x, 16, 1)


def encoder(net: Twins) -> Value:
    """Six transformer layers with one head."""
    x, width = net.input, net.input.shape[-1]
    for _ in range(6):
        query, key, value = (net.linear(x, width, damping) for damping in (width, 1, 1))
        scores = net.op("matmul", lambda a, b: a @ b.mT, query, key, transpose_y=True)
        mixed = net.op(
            "matmul", torch.matmul, net.op("softmax", partial(torch.softmax, dim=-1), scores, axis=-1), value
        )
        x = net.normalise(net.op("add", torch.add, x, net.linear(mixed, width)))
        hidden = net.op("gelu", functional.gelu, net.linear(x, 4 * width))
        x = net.normalise(net.op("add", torch.add, x, net.linear(hidden, width)))
    return x


WORKLOADS = [(residual, (3, 224, 224)), (separable, (3, 640, 640)), (encoder, (128, 384))]


def milliseconds(call: Callable[[], Any], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--place", default="gpu:0", help="for oarlock")
    parser.add_argument("--device", default="cuda:0", help="for PyTorch")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_grad_enabled(False)
    print(
        "| Network | Batch | oarlock, ms | PyTorch, ms | Lead | Largest difference |\n| --- |" + " ---: |" * 5
    )
    for build, shape in WORKLOADS:
        for batch in options.batches:
            net = Twins((batch, *shape), options.device)
            with tempfile.TemporaryDirectory() as folder:
                saved = net.program.save(Path(folder), build(net).id)
                model = oarlock.load(saved, place=options.place, fallback=False)
            array = net.random.standard_normal(net.input.shape).astype("f4")
            calls: list[Callable[[], Any]] = [partial(model.run, {"x": array}), partial(net.in_torch, array)]
            (got,), want = (call() for call in calls)
            ours, theirs = (milliseconds(call, options.runs) for call in calls)
            difference = np.abs(got - want).max() / np.abs(want).max()
            print(
                f"| {build.__name__} | {batch} | {ours:.2f} | {theirs:.2f} "
                f"| {theirs / ours:.2f} | {difference:.0e} |"
            )


if __name__ == "__main__":
    main()
