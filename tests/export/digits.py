"""Trains the classifier of examples/digits, and exports it. `cargo xtask fixtures` runs it."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import saving
from paddle import nn
from sklearn.datasets import load_digits

HELD_OUT = 360
EPOCHS = 30
BATCH = 32


def network() -> Any:
    return nn.Sequential(
        nn.Conv2D(1, 16, 3, padding=1, bias_attr=False),
        nn.BatchNorm2D(16),
        nn.ReLU(),
        nn.Conv2D(16, 32, 3, padding=1, bias_attr=False),
        nn.BatchNorm2D(32),
        nn.ReLU(),
        nn.MaxPool2D(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(512, 10),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype("float32"), digits.target.astype("int64")
    paddle.seed(0)
    generator, model = np.random.default_rng(0), network()
    optimizer = paddle.optimizer.Adam(2e-3, parameters=model.parameters())
    for _ in range(EPOCHS):
        order = generator.permutation(len(images) - HELD_OUT)
        for batch in np.array_split(order, len(order) // BATCH):
            logits = model(paddle.to_tensor(images[batch]))
            nn.functional.cross_entropy(logits, paddle.to_tensor(labels[batch])).backward()
            optimizer.step()
            optimizer.clear_grad()

    spec = paddle.static.InputSpec([None, 1, 8, 8], "float32", "image")
    program = saving.save(nn.Sequential(model, nn.Softmax()), [spec], folder)
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    (probabilities,) = saving.run(program, {"image": images}).values()
    print(f"{(probabilities.argmax(1) == labels).sum()} of {HELD_OUT} held-out images are right")
    first_of_each = [int(np.argmax(labels == digit)) for digit in range(10)]
    np.savez_compressed(folder / "inputs.npz", image=images[first_of_each])
    np.savez_compressed(folder / "expected.npz", probabilities=probabilities[first_of_each])


if __name__ == "__main__":
    main()
