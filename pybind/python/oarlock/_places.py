"""Places, under Paddle's names. They are only values: making one touches no device."""

from oarlock import _native


class Place:
    """A device, or the host. It prints as its spelling, such as `gpu:0`, and equals that string."""

    def __init__(self, spelling: "Place | str" = "cpu") -> None:
        self._spelling = _native.spell(spelling)

    def get_device_type(self) -> str:
        return self._spelling.partition(":")[0]

    def get_device_id(self) -> int:
        return int(self._spelling.partition(":")[2] or 0)

    def is_cpu_place(self) -> bool:
        return self._class() is CPUPlace

    def is_gpu_place(self) -> bool:
        return self._class() is CUDAPlace

    def is_cuda_pinned_place(self) -> bool:
        return self._class() is CUDAPinnedPlace

    def is_xpu_place(self) -> bool:
        return self._class() is XPUPlace

    def is_ipu_place(self) -> bool:
        return self._class() is IPUPlace

    def is_custom_place(self) -> bool:
        return self._class() is CustomPlace

    def is_accelerator(self) -> bool:
        """Whether it computes on its own. Pinned memory is only the host's."""
        return not (self.is_cpu_place() or self.is_cuda_pinned_place())

    def _class(self) -> "type[Place]":
        return _CLASSES.get(self.get_device_type(), CustomPlace)

    def __str__(self) -> str:
        return self._spelling

    def __repr__(self) -> str:
        return f"Place({self._spelling!r})"

    def __eq__(self, other: object) -> bool:
        return self._spelling == str(other) if isinstance(other, Place | str) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._spelling)


class CPUPlace(Place):
    """The host."""

    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    """A CUDA device."""

    def __init__(self, device_id: int = 0) -> None:
        super().__init__(f"gpu:{device_id}")


class CUDAPinnedPlace(Place):
    """Host memory that a CUDA device can reach."""

    def __init__(self) -> None:
        super().__init__("gpu_pinned")


class XPUPlace(Place):
    """A Kunlun device."""

    def __init__(self, device_id: int = 0) -> None:
        super().__init__(f"xpu:{device_id}")


class IPUPlace(Place):
    """A Graphcore device. Programs can name one, but no backend runs there."""

    def __init__(self, device_id: int = 0) -> None:
        super().__init__(f"ipu:{device_id}")


class CustomPlace(Place):
    """A device of a plugin."""

    def __init__(self, device_type: str, device_id: int = 0) -> None:
        super().__init__(f"{device_type}:{device_id}")


_CLASSES = {
    "cpu": CPUPlace,
    "gpu": CUDAPlace,
    "gpu_pinned": CUDAPinnedPlace,
    "xpu": XPUPlace,
    "ipu": IPUPlace,
}


def from_spelling(spelling: str) -> Place:
    """A place from the native module, as an instance of its own class."""
    place = Place(spelling)
    place.__class__ = place._class()
    return place
