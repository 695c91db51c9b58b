"""Runs PaddlePaddle's saved programs without Paddle.

model = oarlock.load("examples/digits")
(probabilities,) = model.run({"image": images})
"""

from oarlock import core
from oarlock._errors import (
    Error,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    ResourceExhaustedError,
    UnavailableError,
    UnimplementedError,
)
from oarlock._native import Model, Tensor, TensorSpec, __version__, load

__all__ = [
    "Error",
    "InvalidArgumentError",
    "Model",
    "NotFoundError",
    "OutOfRangeError",
    "ResourceExhaustedError",
    "Tensor",
    "TensorSpec",
    "UnavailableError",
    "UnimplementedError",
    "__version__",
    "core",
    "load",
]
