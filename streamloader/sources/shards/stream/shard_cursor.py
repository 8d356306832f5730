"""A place in one streamed shard, with what shows that the shard is still the same."""

import zlib
from typing import NamedTuple

from streamloader.runtime.errors import DataError
from streamloader.storage.files import File

NOT_KNOWN = -1  # a checksum that a state of version 1 lacks
PLACE_FIELDS = 6
CURE = "Resume on the data as it was, or begin an epoch with set_epoch."


class ShardCursor(NamedTuple):
    """How far a shard has been read, at the end of a block."""

    start: int = 0  # of the first run of members that has not been given out
    row: int = 0  # the next sample's number
    check: int = 0  # CRC-32 of that run's key
    blocks: int = 0  # read so far
    compressed: int = 0  # if so, the way back to `start` is from the file's first byte
    archive: int = 0  # where the tar that holds `start` begins, of several laid end to end
    # The evidence follows the `PLACE_FIELDS`.
    stamp: int = 0  # of the file
    opening: int = NOT_KNOWN  # the outline of the first block
    outline: int = NOT_KNOWN  # of all runs before `start`
    joined_from: int = NOT_KNOWN  # if members lie apart, the first place where they were joined
    shapes: tuple[int, ...] = ()  # checksums of the sets of extensions that runs have had


class OtherShard(DataError):
    """A shard that is not what a loaded state was saved from."""


def other_shard(file: File, how: str) -> OtherShard:
    return OtherShard(
        f"{file.url} is not the shard that the loaded state was saved from: {how}. {CURE}"
    )


def stamp(file: File) -> int:
    """A checksum of a file's version, which holds while it is neither changed nor moved; or 0."""
    return zlib.crc32(f"{file.size} {file.version}".encode()) | 1 if file.version else 0


def is_untouched(file: File, saved_stamp: int) -> bool:
    return saved_stamp == stamp(file) != 0
