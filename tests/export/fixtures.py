"""Exports each network with the installed Paddle, and records its answers. `cargo xtask fixtures` runs it.

A fixture is a folder with the model and one archive per call. An archive has the inputs by name, and then
the outputs in order, each as `out.` and its name.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import networks
import numpy as np
import paddle
import saving


def randomise(network: Any, generator: np.random.Generator) -> None:
    """Fresh batch norms and biases would hide mistakes, as they change nothing."""
    for name, parameter in network.state_dict().items():
        values = generator.normal(0, 0.4, parameter.shape)
        parameter.set_value(
            (np.abs(values) + 0.5 if name.endswith("_variance") else values).astype("float32")
        )


def export(kind: type[networks.Network], folder: Path) -> None:
    generator = np.random.default_rng(0)
    with paddle.utils.unique_name.guard():
        network = kind()
        randomise(network, generator)
        specs = [
            paddle.static.InputSpec(
                [a if a == b else None for a, b in zip(*shapes, strict=True)], dtype, name
            )
            for name, (dtype, shapes) in kind.inputs.items()
        ]
        program = saving.save(network, specs, folder)
    for call in range(2):
        inputs: saving.Arrays = {}
        for name, (dtype, shapes) in kind.inputs.items():
            shape = shapes[call]
            values = generator.normal(size=shape) if "float" in dtype else generator.integers(0, 10, shape)
            inputs[name] = values.astype(dtype)
        outputs = {f"out.{name}": array for name, array in saving.run(program, inputs).items()}
        saving.save_arrays(folder / f"call{call}.npz", inputs | outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where this Paddle's fixtures go; it is replaced")
    folder = parser.parse_args().folder
    shutil.rmtree(folder, ignore_errors=True)
    for kind in networks.ALL:
        export(kind, folder / kind.__name__.lower())


if __name__ == "__main__":
    main()
