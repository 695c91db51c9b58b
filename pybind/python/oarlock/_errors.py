"""An exception for each of Paddle's error kinds that a caller might handle on its own."""


class Error(Exception):
    """Any failure that oarlock reports."""


class InvalidArgumentError(Error, ValueError):
    """A file, input or option is malformed, or does not fit the model."""


class NotFoundError(Error, FileNotFoundError):
    """A file is missing."""


class OutOfRangeError(Error, IndexError):
    """An index is outside its tensor."""


class ResourceExhaustedError(Error, MemoryError):
    """An allocation failed, or a limit was exceeded."""


class UnimplementedError(Error, NotImplementedError):
    """The model needs something that oarlock does not have."""


class UnavailableError(Error, RuntimeError):
    """A device or a rank is absent, or cannot be used."""


class ExecutionTimeoutError(Error, TimeoutError):
    """Another rank did not take part in a collective before the deadline."""


def from_kind(kind: str, message: str) -> Error:
    """The exception for an error of the native module."""
    exception: type[Error] = globals().get(f"{kind}Error", Error)
    return exception(message)
