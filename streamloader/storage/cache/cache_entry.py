"""One remote file's place in the disk cache. docs/formats.md describes the format.

Everything here blocks, and belongs on a thread. Three rules keep processes that share an entry
safe: a block is marked only after it is written; a marked block never changes; and an entry is
unlinked, never shortened, so a map of it stays good.
"""

import contextlib
import fcntl
import functools
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

VERSION = 1
BLOCK = 4096
MAGIC = b"slcache" + bytes([VERSION])

Span = tuple[int, int]  # start and stop, in bytes of the remote file

_HEADER = struct.Struct("<8sQQ16s")  # magic, size of the file, capacity, boot
LASTING_HEADER_BYTES = _BOOT_AT = _HEADER.size - 16
_SETTLED = bytes(16)
_ABSENT = re.compile(b"\0+")


@functools.cache
def boot() -> bytes:
    """An id of this start of the machine or, where that cannot be known, of the process."""
    try:
        return bytes.fromhex(Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", ""))
    except (OSError, ValueError):
        return os.urandom(16)


def rounded_up(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


def _data_start(capacity: int) -> int:
    return rounded_up(_HEADER.size + rounded_up(capacity) // BLOCK)


def footprint(capacity: int) -> int:
    """The space that an entry takes once it is full."""
    return _data_start(capacity) + rounded_up(capacity)


def capacity_within(room: int) -> int:
    """A whole number of blocks whose entry fits in `room`."""
    return max((room - _data_start(max(room, 0))) // BLOCK * BLOCK, 0)


def is_entry(path: str) -> bool:
    """Whether we wrote this file. One whose writer died at once has no header yet."""
    with open(path, "rb") as file:
        start = file.read(_HEADER.size)
    return start.startswith(MAGIC) or not any(start)


def create(path: str, size: int, capacity: int) -> None:
    with open(path, "xb", buffering=0) as file:
        try:
            _write(file.fileno(), _HEADER.pack(MAGIC, size, capacity, boot()), 0)
            file.truncate(footprint(capacity))
        except OSError:
            os.unlink(path)
            raise


@contextlib.contextmanager
def opened(path: str, size: int, writable: bool = False) -> Iterator["Entry | None"]:
    """Opens an entry. Gives None if it is not there, or cannot be trusted."""
    try:
        descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        descriptor = -1
    if descriptor < 0:
        yield None
        return
    try:
        header = os.pread(descriptor, _HEADER.size, 0).ljust(_HEADER.size, b"\0")
        magic, stated, capacity, written_in = _HEADER.unpack(header)
        status = os.fstat(descriptor)
        is_sound = (magic, stated, status.st_size) == (MAGIC, size, footprint(capacity))
        # When a machine goes down, marks may have reached the disk ahead of their blocks.
        is_sound = is_sound and written_in in (_SETTLED, boot())
        yield Entry(descriptor, status.st_ino, capacity) if is_sound else None
        if is_sound and os.pread(descriptor, _BOOT_AT, 0) != header[:_BOOT_AT]:
            raise OSError("an entry was overwritten")
    finally:
        os.close(descriptor)


class Entry:
    """An open entry, which has room for the first `capacity` bytes of its file."""

    def __init__(self, descriptor: int, inode: int, capacity: int) -> None:
        self.descriptor, self.inode, self.capacity = descriptor, inode, capacity
        self.data_start = _data_start(capacity)

    def absent(self, start: int, stop: int) -> list[Span]:
        """The parts of a span that are not here."""
        first, end = start // BLOCK, min(stop, self.capacity)
        count = max(rounded_up(end) // BLOCK - first, 0)
        marks = os.pread(self.descriptor, count, _HEADER.size + first)
        marks = marks.ljust(rounded_up(stop) // BLOCK - first, b"\0")
        return [
            (max((first + run.start()) * BLOCK, start), min((first + run.end()) * BLOCK, stop))
            for run in _ABSENT.finditer(marks)
        ]

    def read(self, offset: int, destination: memoryview) -> None:
        while len(destination):
            count = os.preadv(self.descriptor, [destination], self.data_start + offset)
            if count == 0:
                raise OSError("an entry was cut short")
            offset, destination = offset + count, destination[count:]

    def write(self, offset: int, content: memoryview) -> None:
        """Writes and marks whole blocks. Only the file's last block may be short."""
        content = content[: max(self.capacity - offset, 0)]
        with locked(self.descriptor, fcntl.LOCK_SH):
            if os.pread(self.descriptor, 16, _BOOT_AT) == _SETTLED:
                _write(self.descriptor, boot(), _BOOT_AT)
                os.fsync(self.descriptor)
            _write(self.descriptor, content, self.data_start + offset)
            marks = b"\1" * (rounded_up(len(content)) // BLOCK)
            _write(self.descriptor, marks, _HEADER.size + offset // BLOCK)

    def settle(self) -> None:
        """Makes the entry good beyond a restart of the machine."""
        with locked(self.descriptor, fcntl.LOCK_EX):
            os.fsync(self.descriptor)
            _write(self.descriptor, _SETTLED, _BOOT_AT)


@contextlib.contextmanager
def locked(descriptor: int, how: int) -> Iterator[None]:
    fcntl.flock(descriptor, how)
    try:
        yield
    finally:
        # A forked child shares the lock, so closing our descriptor would not be enough.
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _write(descriptor: int, content: bytes | memoryview, offset: int) -> None:
    rest = memoryview(content)
    while len(rest):
        count = os.pwrite(descriptor, rest, offset)
        offset, rest = offset + count, rest[count:]
