"""The names in the stand-in `paddle` package: what inference clients call, or import without calling."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any, NoReturn

import oarlock
from oarlock import core, inference

# The release whose interface and answers this follows.
VERSION = "3.3.1"


class _AbsentError(oarlock.UnimplementedError, AttributeError):
    """A name that the stand-in lacks. It is also an AttributeError, so that `hasattr` says no."""


def _refuse(name: str) -> NoReturn:
    raise _AbsentError(f"Unimplemented: {name} needs Paddle itself, and oarlock only runs saved programs")


def _placeholder(module: str, name: str) -> type:
    """A class that can be imported, subclassed and tested for, but has no instances."""
    return type(name, (), {"__module__": module, "__new__": lambda *_, **__: _refuse(f"{module}.{name}")})


def _count(kind: str) -> int:
    """The number of devices of a kind."""
    return sum(str(place).partition(":")[0] == kind for place in core.places())


def _contents() -> dict[str, dict[str, Any]]:
    """Each module's names, parents first."""
    device = {
        "is_compiled_with_cuda": lambda: _count("gpu") > 0,
        "is_compiled_with_xpu": lambda: _count("xpu") > 0,
        "is_compiled_with_custom_device": lambda device_type: _count(device_type) > 0,
        "is_compiled_with_rocm": lambda: False,
        "get_device": lambda: "gpu:0" if _count("gpu") else "cpu",
    }

    def placeholders(module: str, *names: str) -> dict[str, type]:
        return {name: _placeholder(module, name) for name in names}

    return {
        "": {
            "__version__": VERSION,
            "__oarlock__": oarlock.__version__,
            **device,
            **placeholders("paddle", "Tensor"),
        },
        ".inference": {name: getattr(inference, name) for name in [*inference.__all__, "__all__"]},
        ".device": device,
        ".device.cuda": {"device_count": lambda: _count("gpu")},
        ".distributed": {"get_rank": lambda: 0, "get_world_size": lambda: 1},
        ".framework": {"use_pir_api": lambda: True},
        ".utils": {"try_import": lambda module_name, err_msg=None: importlib.import_module(module_name)},
        ".version": {"full_version": VERSION, "cuda": lambda: "False", "cudnn": lambda: "False"},
        ".io": placeholders(
            "paddle.io", "Dataset", "Sampler", "DataLoader", "BatchSampler", "DistributedBatchSampler"
        ),
        ".vision": {},
        ".vision.transforms": placeholders("paddle.vision.transforms", "Compose", "ColorJitter"),
        ".nn": {},
        ".nn.functional": {},
    }


def populate(root: str) -> None:
    """Fills the package `root`, and makes its submodules."""
    for suffix, names in _contents().items():
        name = root + suffix
        if suffix:
            parent, _, child = name.rpartition(".")
            sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
            setattr(sys.modules[parent], child, sys.modules[name])
        vars(sys.modules[name]).update(
            names, __getattr__=lambda attribute, name=name: _refuse(f"{name}.{attribute}")
        )
