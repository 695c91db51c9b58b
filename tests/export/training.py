"""Exports training programs from Paddle 2, with its gradients and updates. `cargo xtask fixtures` runs it.

`gradients` has a forward and a backward block, the tensors that they start from, and every gradient.
Each optimiser has a whole step as one program, the weights at the start, and Paddle's after a few steps.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
import saving
from paddle import nn, static

STEPS = 3
OPTIMISERS = {
    "sgd": lambda: paddle.optimizer.SGD(0.1),
    "momentum": lambda: paddle.optimizer.Momentum(0.1, 0.8, use_nesterov=True, weight_decay=0.01),
    "adam": lambda: paddle.optimizer.Adam(0.01, epsilon=1e-4),
}


def every_gradient(image: Any, ids: Any, label: Any) -> Any:
    x = nn.Conv2D(2, 4, 3, stride=(2, 1), padding=1, dilation=(1, 2), groups=2)(image)
    x = F.max_pool2d(F.relu(nn.BatchNorm2D(4)(x)), 2, 1)
    x = F.hardswish(nn.Conv2D(4, 4, 3, padding=1, groups=4)(x) * 4)
    x = nn.BatchNorm2D(2, use_global_stats=True)(nn.Conv2DTranspose(4, 2, 2, stride=2)(x))
    x = F.adaptive_avg_pool2d(F.avg_pool2d(F.leaky_relu(x, 0.2), 3, 1, 1), (3, 6)).flatten(1, 2)
    words = nn.LayerNorm(6)(nn.Embedding(5, 6, padding_idx=0)(ids))
    scores = F.softmax(paddle.matmul(words, x, transpose_y=True))
    y = paddle.matmul(scores, x.transpose([0, 2, 1]), transpose_y=True).reshape([-1, 3, 2, 3])
    y = (F.gelu(y) - F.silu(y) * F.sigmoid(y).mean(1, keepdim=True)) / paddle.sqrt(
        paddle.exp(y).sum([1, 2], keepdim=True)
    )
    y = paddle.tanh(y).max(2) + F.hardsigmoid(y).sum(2) + F.relu6(y * 20).mean(2).unsqueeze(0).squeeze(0)
    return F.cross_entropy(nn.Linear(9, 4)(y.flatten(1)), label, ignore_index=3)


def classifier(image: Any, ids: Any, label: Any) -> Any:
    x = F.relu(nn.BatchNorm2D(3)(nn.Conv2D(2, 3, 3, bias_attr=False)(image)))
    return F.cross_entropy(nn.Linear(18, 4)(F.max_pool2d(x, 2).flatten(1)), label)


def start(network: Any) -> tuple[Any, saving.Arrays]:
    """The loss of a new default program, and a batch for it."""
    generator = np.random.default_rng(0)
    batch: saving.Arrays = {
        "image": generator.normal(size=(4, 2, 6, 8)).astype("f4"),
        "ids": generator.integers(0, 5, (4, 3)),
        "label": np.array([[0], [3], [1], [2]]),
    }
    inputs = [static.data(name, [-1, *array.shape[1:]], array.dtype) for name, array in batch.items()]
    inputs[0].stop_gradient = False
    return network(*inputs), batch


def write(program: Any, path: Path) -> None:
    path.write_bytes(program.desc.serialize_to_string())
    saving.strip_stack_traces(path)


def stored(program: Any) -> saving.Arrays:
    names = sorted(
        var.name for var in program.list_vars() if var.persistable and var.name not in ("feed", "fetch")
    )
    return {name: np.array(static.global_scope().find_var(name).get_tensor()) for name in names}


def export_gradients(folder: Path) -> None:
    (loss, batch), program = start(every_gradient), static.default_main_program()
    write(program, folder / "forward.pdmodel")
    forward_ops = len(program.global_block().ops)
    names = [gradient.name for _, gradient in static.append_backward(loss)] + ["image@GRAD"]
    static.Executor().run(static.default_startup_program())
    saving.save_arrays(folder / "inputs.npz", batch | stored(program))
    values = static.Executor().run(program, batch, [loss, *names])
    saving.save_arrays(folder / "expected.npz", dict(zip([loss.name, *names], values, strict=True)))
    program.global_block().desc._remove_op(0, forward_ops)
    write(program, folder / "backward.pdmodel")


def export_steps(folder: Path, optimiser: Any) -> None:
    (loss, batch), program, executor = start(classifier), static.default_main_program(), static.Executor()
    optimiser.minimize(loss)
    executor.run(static.default_startup_program())
    del batch["ids"]
    static.io.save_vars(
        executor,
        str(folder),
        program,
        list(map(program.global_block().var, stored(program))),
        filename="model.pdiparams",
    )
    losses = [executor.run(program, batch, [loss])[0] for _ in range(STEPS)]
    saving.save_arrays(folder / "inputs.npz", batch)
    saving.save_arrays(folder / "expected.npz", {"losses": np.array(losses)} | stored(program))
    static.io.prepend_feed_ops(program, list(batch))
    static.io.append_fetch_ops(program, [loss.name])
    write(program, folder / "model.pdmodel")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the fixtures go; it is replaced")
    root = parser.parse_args().folder
    shutil.rmtree(root, ignore_errors=True)
    paddle.enable_static()
    for name in ["gradients", *OPTIMISERS]:
        (root / name).mkdir(parents=True)
        with static.program_guard(static.Program(), static.Program()), paddle.utils.unique_name.guard():
            paddle.seed(0)
            if name in OPTIMISERS:
                export_steps(root / name, OPTIMISERS[name]())
            else:
                export_gradients(root / name)


if __name__ == "__main__":
    main()
