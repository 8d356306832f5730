"""The errors that every layer may raise."""

from .printable import PrintableError

CLOSED = "The loader is closed."


class DataError(PrintableError, ValueError):
    """Bytes that are there, but wrong. The message names the shard, and the key or offset."""


class Damage(DataError):
    """A fault of a shard as a whole, which says nothing of the samples that are left."""
