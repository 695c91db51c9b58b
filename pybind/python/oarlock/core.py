"""Places, streams, events and device memory, under Paddle's names where it has them."""

from oarlock._native import Event, Stream, current_stream, empty_cache, memory_stats, places, synchronize
from oarlock._places import CPUPlace, CUDAPinnedPlace, CUDAPlace, CustomPlace, IPUPlace, Place, XPUPlace

CustomDeviceStream = Stream
CustomDeviceEvent = Event

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "CustomDeviceEvent",
    "CustomDeviceStream",
    "CustomPlace",
    "Event",
    "IPUPlace",
    "Place",
    "Stream",
    "XPUPlace",
    "current_stream",
    "empty_cache",
    "memory_stats",
    "places",
    "synchronize",
]
