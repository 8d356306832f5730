"""Lets a decoder on a thread ask for bytes as it finds that it needs them."""

import asyncio
import queue
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np

from streamloader.runtime.tasks import cancel, on_thread
from streamloader.storage.errors import StorageError
from streamloader.storage.files import File, MemoryMap
from streamloader.storage.local import maps

T = TypeVar("T")


class BlockingFile:
    """A file for one thread at a time. If it is remote, the event loop fetches for that thread."""

    def __init__(self, file: File) -> None:
        self._file, self._loop = file, asyncio.get_running_loop()
        self._map: MemoryMap | None = None
        self._requests: asyncio.Queue[tuple[int, memoryview] | None] = asyncio.Queue()
        self._replies: queue.SimpleQueue[bool] = queue.SimpleQueue()  # False from a failure on

    async def serving(self, function: Callable[[], T], threads: Executor) -> T:
        """Calls `function`, which may use the other methods. It raises a fetch's error."""
        job = asyncio.ensure_future(on_thread(function, threads=threads))
        job.add_done_callback(lambda _: self._requests.put_nowait(None))
        try:
            while request := await self._requests.get():
                await self._file.read_into(*request)
                self._replies.put(True)
        except BaseException:
            self._replies.put(False)
            await cancel([job])
            raise
        return job.result()

    def open(self) -> bool:
        """Whether it is mapped."""
        self._map = self._file.trusted_map()
        return self._map is not None

    def fetch(self, offset: int, size: int) -> memoryview:
        if not 0 <= offset < min(offset + size, self._file.size):
            return memoryview(b"")
        if self._map:
            return self._map.view()[offset : offset + size]
        content = np.empty(min(size, self._file.size - offset), np.uint8).data
        if reader := self._file.blocking_reader():
            with reader() as read_into:
                read_into(offset, content)
            return content
        self._loop.call_soon_threadsafe(self._requests.put_nowait, (offset, content))
        if not self._replies.get():
            self._replies.put(False)
            raise StorageError(f"{self._file.url} is no longer being read.")
        return content

    def confirm(self) -> None:
        """Raises `StorageError` unless what was read of a map is as first seen."""
        maps.confirm([self._map] if self._map else [])
