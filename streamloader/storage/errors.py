"""The errors of stores."""

from streamloader.runtime.printable import PrintableError


class StorageError(PrintableError, OSError):
    """The bytes could not be had: a file is missing, forbidden, out of reach or has changed."""


class MissingError(StorageError):
    """Nothing is there."""


class ForbiddenError(StorageError):
    """The store refuses us. S3 also says this of a missing key to those who may not list."""


def changed(url: str, how: str) -> StorageError:
    return StorageError(
        f"{url} changed while it was being read ({how}). Leave the data alone during a run, or "
        "make a new Loader to read it as it is now."
    )


def not_seekable(url: str) -> StorageError:
    return StorageError(f"{url} can only be read from its start, not at an offset. Stream it.")


def read_only(url: str) -> StorageError:
    return StorageError(f"{url} cannot be written: its store only reads. Choose a path or s3://.")
