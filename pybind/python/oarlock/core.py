"""Places, streams, events and device memory, under Paddle's names where it has them."""

from oarlock._native import (
    Event,
    Stream,
    current_place,
    current_stream,
    empty_cache,
    memory_stats,
    places,
    set_current_place,
    synchronize,
)
from oarlock._places import CPUPlace, CUDAPinnedPlace, CUDAPlace, CustomPlace, IPUPlace, Place, XPUPlace
from oarlock._streams import (
    CUDAStream,
    XPUStream,
    _device_synchronize,
    _get_current_stream,
    _xpu_device_synchronize,
)

CustomDeviceStream = Stream
CustomDeviceEvent = Event

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "CUDAStream",
    "CustomDeviceEvent",
    "CustomDeviceStream",
    "CustomPlace",
    "Event",
    "IPUPlace",
    "Place",
    "Stream",
    "XPUPlace",
    "XPUStream",
    "_device_synchronize",
    "_get_current_stream",
    "_xpu_device_synchronize",
    "current_place",
    "current_stream",
    "empty_cache",
    "memory_stats",
    "places",
    "set_current_place",
    "synchronize",
]
