"""Passes Python objects between the loader and one worker process, through shared memory.

The two take turns. One writes objects into the memory, and says over a socket how long their
parts are. The other copies them out before it answers, so nothing ever points into the memory.
"""

import contextlib
import itertools
import os
import pickle
import socket
from collections import deque
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from streamloader.runtime.quantities import readable_bytes

# An object's pickle, and then the contents of its arrays.
Message = list[NDArray[np.uint8]]

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # the application may not be ignoring it
_PARTS_PER_CALL = 1024  # IOV_MAX


def opened(message: Message) -> Any:
    return pickle.loads(message[0].data, buffers=message[1:])


class Mailbox:
    """One side of the exchange, which owns the socket and the descriptor that it is given."""

    def __init__(self, link: socket.socket, memory: int) -> None:
        self._link, self._memory = link, memory
        self._link.settimeout(None)  # whatever the application has made the default
        self._incoming = link.makefile("rb")
        self._sizes: list[list[int]] = []
        self._end = 0

    def add(self, value: object) -> None:
        """Copies `value` at once. If that fails, the mailbox is as it was."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
        try:
            end = _transfer(os.pwritev, self._memory, parts, self._end)
        except OSError as error:
            needed = readable_bytes(self._end + sum(map(len, parts)))
            raise MemoryError(
                f"A worker process needs {needed} of shared memory, and cannot have it "
                f"({error.strerror}). Raise the limit on memory or on file size, lower workers, "
                "or drop processes=True."
            ) from None
        self._sizes.append([len(part) for part in parts])
        self._end = end

    def send(self) -> None:
        """Hands over all that was added."""
        sizes, self._sizes, self._end = self._sizes, [], 0
        self._link.sendall(pickle.dumps(sizes), _NO_SIGPIPE)

    def receive(self) -> list[Message]:
        """Waits for the other side's messages. Raises EOFError or ConnectionError if it is gone."""
        messages = [[np.empty(n, np.uint8) for n in sizes] for sizes in pickle.load(self._incoming)]
        _transfer(os.preadv, self._memory, [p.data for message in messages for p in message], 0)
        return messages

    def hang_up(self) -> None:
        """Wakes both sides, from any thread."""
        with contextlib.suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._memory >= 0:
            self._incoming.close()
            self._link.close()
            os.close(self._memory)
            self._memory = -1


def _transfer(
    move: Callable[[int, list[memoryview], int], int], memory: int, parts: list[memoryview], at: int
) -> int:
    """Reads or writes all of `parts` in few system calls, and gives where they end."""
    left = deque(filter(len, parts))
    while left:
        count = move(memory, list(itertools.islice(left, _PARTS_PER_CALL)), at)
        if not count:
            raise EOFError("The shared memory ends early.")
        at += count
        while left and count >= len(left[0]):
            count -= len(left.popleft())
        if count:
            left[0] = left[0][count:]
    return at
