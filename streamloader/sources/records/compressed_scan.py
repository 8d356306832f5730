"""Finds the records of a gzip or zlib file, and the restarts from which they can be unpacked."""

import zlib
from collections.abc import Callable

from streamloader.formats import index
from streamloader.formats.archives.compression import CompressionError
from streamloader.formats.records import deflate, tfrecord
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import on_thread
from streamloader.storage.files import File, read

SPACING = 2**20  # unpacked bytes between restarts, which doubles whenever there are too many
MAX_RESTARTS = 2048
FREE_RECORDS = 10**6  # and one for each of the file's bytes: any more is a bomb, and no dataset

_READ_BYTES = 2**23
_STEP_BYTES = 2**18
_STEPS_PER_JOB = 64


class CompressedScan:
    """One file's scan, whose findings count in unpacked bytes, as those of its plain twin do."""

    def __init__(self, file: File, kind: str) -> None:
        self._file, self._kind, self._inflater = file, kind, deflate.Inflater(kind)
        self.scanner = tfrecord.Scanner()
        self._restarts: list[deflate.Restart] = []  # with their windows compressed
        self._spacing = SPACING
        self._step = memoryview(bytearray(_STEP_BYTES))
        # The bytes of the index's edges, and those in which the next record's length may begin.
        self._first = self._last = self._tail = b""

    @property
    def size(self) -> int:
        return self._inflater.position

    @property
    def edges(self) -> str:
        return index.edge_hash(self._first, self._last)

    @property
    def packing(self) -> index.Packing:
        return index.Packing(self._kind, self._restarts)

    async def run(self, advance: Callable[[int], None]) -> None:
        file, inflater, damage = self._file, self._inflater, ""
        try:
            while inflater.fed < file.size and not self.scanner.damage:
                inflater.feed(data := bytes(await read(file, inflater.fed, _READ_BYTES)))
                while not (inflater.is_hungry or self.scanner.damage):
                    await on_thread(self._unpack_some, abandon=True)
                advance(len(data))
            if not self.scanner.damage:
                inflater.finish()
        except CompressionError as error:
            damage = str(error)
        self.scanner.finish(self.size, damage)

    def _unpack_some(self) -> None:
        inflater, restarts = self._inflater, self._restarts
        for _ in range(_STEPS_PER_JOB):
            is_due = not restarts or self.size >= restarts[-1].offset + self._spacing
            if count := inflater.fill(self._step, to_block_end=is_due):
                self._scan(self._step[:count].tobytes())
            if is_due and (restart := inflater.restart()):
                restarts.append(restart._replace(window=zlib.compress(restart.window, 1)))
                if len(restarts) > MAX_RESTARTS:
                    del restarts[1::2]
                    self._spacing *= 2
            if inflater.is_hungry or self.scanner.damage:
                break

    def _scan(self, new: bytes) -> None:
        scanner, data = self.scanner, self._tail + new
        base, before = self.size - len(data), len(scanner)
        scanner.scan(data, base)
        if len(scanner) > FREE_RECORDS + self._file.size:
            raise DataError(
                f"{self._file.url} unpacks to over {FREE_RECORDS + self._file.size:,} records. The "
                f"limit is {FREE_RECORDS:,}, and one for each of its bytes. Unpack it, if it is "
                "sound."
            )
        self._first += new[: index.EDGE_BYTES - len(self._first)]
        if len(scanner) > before:
            self._last, new = b"", data[scanner.bounds[-2] - base :]
        self._last += new[: index.EDGE_BYTES - len(self._last)]
        self._tail = data[-tfrecord.HEAD_BYTES :]
