"""Quantises a small network with the installed Paddle's own tools, and records its answers.

`cargo xtask fixtures` runs it. The folders are laid out as those of `fixtures.py` are.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import saving
from fixtures import randomise
from paddle import nn
from paddle.static.quantization import PostTrainingQuantization

SHAPE = [None, 3, 8, 8]
SPECS = [paddle.static.InputSpec(SHAPE, "float32", "x")]
OPERATORS = ["conv2d", "depthwise_conv2d", "matmul_v2", "pool2d", "elementwise_add"]
IMAGES = np.random.default_rng(0).normal(size=(2, 3, 8, 8)).astype("float32")


def network() -> Any:
    paddle.disable_static()
    layers = nn.Sequential(
        nn.Conv2D(3, 8, 3, padding=1, bias_attr=False),
        nn.BatchNorm2D(8),
        nn.Hardswish(),
        nn.Conv2D(8, 8, 3, stride=2, padding=1, groups=8),
        nn.ReLU(),
        nn.AvgPool2D(2),
        nn.Flatten(),
        nn.Linear(32, 6),
    )
    randomise(layers, np.random.default_rng(0))
    return layers


def after_training(folder: Path, **options: Any) -> None:
    with tempfile.TemporaryDirectory() as floats, paddle.static.scope_guard(paddle.static.Scope()):
        program = saving.save(network(), SPECS, Path(floats))
        paddle.enable_static()
        with paddle.static.program_guard(paddle.static.Program()):
            feeds = [paddle.static.data("x", SHAPE)]
        quantiser = PostTrainingQuantization(
            paddle.static.Executor(paddle.CPUPlace()),
            floats,
            model_filename=program.name,
            params_filename="model.pdiparams",
            data_loader=paddle.io.DataLoader(list(IMAGES), feeds, paddle.CPUPlace(), return_list=False),
            algo="abs_max",
            **options,
        )
        quantiser.quantize()
        quantiser.save_quantized_model(str(folder))


def in_training(folder: Path, **options: Any) -> None:
    layers = network()
    quantiser = paddle.quantization.ImperativeQuantAware(
        weight_quantize_type="channel_wise_abs_max", **options
    )
    quantiser.quantize(layers)
    layers(paddle.to_tensor(IMAGES))
    layers.eval()
    quantiser.save_quantized_model(layers, str(folder / "model"), SPECS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where this Paddle's exports go; it is replaced")
    root = parser.parse_args().folder
    shutil.rmtree(root, ignore_errors=True)
    everything = {"is_full_quantize": True, "weight_quantize_type": "abs_max"}
    exports: dict[str, Any] = {
        "ptq-linear": lambda folder: after_training(folder, onnx_format=True),
        "ptq-fake": lambda folder: after_training(folder, **everything, quantizable_op_type=OPERATORS),
        "qat-linear": lambda folder: in_training(folder, onnx_format=True),
    }
    for name, export in exports.items():
        folder = root / name
        with paddle.utils.unique_name.guard():
            export(folder)
        (folder / "model.pdiparams.info").unlink(missing_ok=True)
        saving.strip_stack_traces(folder / "model.pdmodel")
        outputs = saving.run(folder / "model.pdmodel", {"x": IMAGES})
        saving.save_arrays(folder / "call0.npz", {"x": IMAGES} | {f"out.{n}": a for n, a in outputs.items()})


if __name__ == "__main__":
    main()
