"""Makes the rows of an array in Fortran order look as if each lay in one piece."""

import asyncio
import math

import numpy as np
from numpy.typing import NDArray

from streamloader.formats.npy import Header
from streamloader.runtime.tasks import on_thread
from streamloader.storage.files import Decision, File, RangeReader
from streamloader.storage.reading import SeparateReads, reads_at_once
from streamloader.storage.stores import Read, Stores

_SHORT_COLUMN_BYTES = 2**13  # reading all of it costs less than a read of its own
_PIECE_BYTES = 2**20


class Transposed:
    """A `File` of the rows, end to end. Each row's own items stay in Fortran order."""

    seekable = True
    decision = Decision(False, "its rows are gathered from its columns")

    def __init__(
        self, file: File, header: Header, stores: Stores, slots: asyncio.Semaphore
    ) -> None:
        """`slots` bounds the reads that hold a piece of a file, over all of a dataset's files."""
        self._file, self._header, self._stores, self._slots = file, header, stores, slots
        self.url, self.remote, self.identity = file.url, file.remote, file.identity
        self.given_url = file.given_url
        self.group_reader = SeparateReads(reads_at_once(stores.settings))
        self.size, self.version = header.data_size, file.version

    async def read_into(self, offset: int, destination: memoryview) -> None:
        header, item = self._header, self._header.dtype.itemsize
        rows, columns = header.shape[0], math.prod(header.shape[1:])
        first, skew = divmod(offset, columns * item)
        count = -(-(skew + len(destination)) // (columns * item))
        strips = np.empty((columns, count * item), np.uint8)
        start, pitch = header.size + first * item, rows * item
        if pitch <= _SHORT_COLUMN_BYTES:
            async with self._slots:
                await self._read_over_gaps(strips, start, pitch)
        else:
            reads = [Read(self._file, start + n * pitch, one.data) for n, one in enumerate(strips)]
            await self._stores.read(reads, in_place=False)

        def transpose() -> None:
            by_rows = np.ascontiguousarray(strips.view(f"V{item}").T).reshape(-1).view(np.uint8)
            np.copyto(np.asarray(destination), by_rows[skew : skew + len(destination)])

        await on_thread(transpose)

    def reader(self, offset: int) -> RangeReader:
        return RangeReader(self, offset)

    def blocking_reader(self) -> None:
        return None

    def trusted_map(self) -> None:
        return None

    def sibling(self, name: str) -> str | None:
        return self._file.sibling(name)

    async def _read_over_gaps(self, strips: NDArray[np.uint8], start: int, pitch: int) -> None:
        step = min(_PIECE_BYTES // pitch, len(strips))
        room, width = np.empty((step, pitch), np.uint8), strips.shape[1]
        for at in range(0, len(strips), step):
            some = strips[at : at + step]
            wanted = room.reshape(-1)[: (len(some) - 1) * pitch + width]
            await self._stores.read([Read(self._file, start + at * pitch, wanted.data)], False)
            some[:] = room[: len(some), :width]
