"""Ranges from a server that ignores `Range`, and so sends each file from its start."""

import asyncio
import weakref

from streamloader.storage.errors import changed

from .stream import HttpStream, StreamedFile


class InOrderReader:
    """Serves a file's ranges one after another, from one response for as long as they ascend.

    Up to `most` responses wait for their next range. It belongs to one event loop.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._waiting: dict[StreamedFile, HttpStream] = {}  # the one used longest ago comes first
        self._turns = weakref.WeakKeyDictionary[StreamedFile, asyncio.Lock]()

    async def read_into(self, file: StreamedFile, offset: int, destination: memoryview) -> None:
        async with self._turns.setdefault(file, asyncio.Lock()):
            stream = self._waiting.pop(file, None)
            if stream is None or not stream.skip_to(offset):
                if stream:
                    stream.drop()
                stream = HttpStream(file, offset)
            content = await stream.read(len(destination))
            if len(content) < len(destination):
                raise changed(file.url, f"it ends before byte {offset + len(destination):,}")
            destination[:], self._waiting[file] = content, stream
        if len(self._waiting) > self._most:
            self._waiting.pop(next(iter(self._waiting))).drop()

    def close(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1].drop()
