"""The exceptions that tremula raises."""


class Error(Exception):
    """Any failure that tremula reports."""


class InvalidArgumentError(Error, ValueError):
    """A wrong shape, type, name or option, a corrupt model, or a size past a limit."""


class UnsupportedError(Error, NotImplementedError):
    """A valid request that tremula, or the chosen device, cannot meet."""


class OutOfMemoryError(Error, MemoryError):
    """The graph does not fit the memory of the device or of the host."""


class FileError(Error, OSError):
    """A file could not be read or written."""
