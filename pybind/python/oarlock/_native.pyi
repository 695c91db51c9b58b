from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

__version__: str

@final
class TensorSpec:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> tuple[int | None, ...]: ...

@final
class Model:
    @property
    def inputs(self) -> list[TensorSpec]: ...
    @property
    def outputs(self) -> list[TensorSpec]: ...
    @property
    def threads(self) -> int: ...
    def run(self, inputs: Mapping[str, ArrayLike]) -> list[NDArray[Any]]: ...

def load(
    path: str | PathLike[str],
    params: str | PathLike[str] | None = None,
    place: str = "cpu",
    threads: int | None = None,
) -> Model: ...
def main(args: Sequence[str]) -> int: ...
