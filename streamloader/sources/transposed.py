"""Makes the rows of an array in Fortran order look as if each lay in one piece."""

import math

import numpy as np

from ..formats.npy import Header
from ..storage.files import Decision, File, RangeReader
from ..storage.stores import Read, Stores
from ..storage.tasks import on_thread


class Transposed:
    """A `File` of the rows, end to end. Each row's own items stay in Fortran order."""

    seekable = True
    decision = Decision(False, "its rows are gathered from its columns")

    def __init__(self, file: File, header: Header, stores: Stores) -> None:
        self._file, self._header, self._stores = file, header, stores
        self.url, self.remote, self.identity = file.url, file.remote, file.identity
        self.size, self.version = header.data_size, file.version

    async def read_into(self, offset: int, destination: memoryview) -> None:
        header, item = self._header, self._header.dtype.itemsize
        rows, columns = header.shape[0], math.prod(header.shape[1:])
        first, skew = divmod(offset, columns * item)
        count = -(-(skew + len(destination)) // (columns * item))
        strips = np.empty((columns, count * item), np.uint8)
        reads = [
            Read(self._file, header.size + (column * rows + first) * item, strip.data)
            for column, strip in enumerate(strips)
        ]
        await self._stores.read(reads, in_place=False)

        def turn() -> None:
            turned = np.ascontiguousarray(strips.view(f"V{item}").T).reshape(-1).view(np.uint8)
            np.copyto(np.asarray(destination), turned[skew : skew + len(destination)])

        await on_thread(turn)

    def reader(self, offset: int) -> RangeReader:
        return RangeReader(self, offset)
