"""One blocking connection, for the usual case of HTTP/1.1 without TLS.

A body goes from the kernel to its destination in one system call, which needs no GIL.
"""

import contextlib
import socket
import struct
from collections.abc import Callable

from streamloader.storage.http.responses import Response

_HEAD_BYTES = 2**13
_TICK_SECONDS = 0.25  # the longest that one call blocks


class UnusualResponse(Exception):
    """What came is not a response that a `SocketConnection` can read."""


class SocketConnection:
    """A connected socket. One thread uses it at a time, and any other may `interrupt` it.

    Its methods raise `EOFError` if the server hangs up, and `TimeoutError` if it goes silent.
    """

    def __init__(self, connected: socket.socket, timeout: float) -> None:
        self._socket, self._timeout = connected, timeout
        self._tick = min(timeout / 4, _TICK_SECONDS)
        self._head = bytearray(_HEAD_BYTES)
        self._early = bytearray()  # the start of a body, which came with its head
        # Python's own timeout would make the socket non-blocking, so that it wakes for each piece.
        connected.setblocking(True)
        tick = struct.pack("ll", 0, max(int(self._tick * 1e6), 1))
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, tick)

    def ask(self, request: bytes) -> Response:
        self._socket.sendall(request)
        head, count = self._head, 0
        while (end := head.find(b"\r\n\r\n", 0, count)) < 0:
            if count == len(head):
                raise UnusualResponse
            count += self._receive(memoryview(head)[count:], 0)
        self._early = head[end + 4 : count]
        return _parsed(head[:end].decode(errors="surrogateescape"))

    def fill(self, response: Response, room: memoryview, progress: Callable[[int], None]) -> None:
        """Fills `room` with the body. `progress` hears the count at the end, and if slow."""
        headers, size, at = response.headers, len(room), len(self._early)
        is_exact = headers.get("content-length") == str(size) and "transfer-encoding" not in headers
        if not is_exact or at > size:
            raise UnusualResponse
        try:
            at += self._receive(room[at:], socket.MSG_WAITALL) if at < size else 0
        finally:
            # Not before, or this would be the first touch of a page, and with the GIL held.
            room[: len(self._early)] = self._early
            progress(at)
        while at < size:
            at += self._receive(room[at:], socket.MSG_WAITALL)
            progress(at)

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _receive(self, room: memoryview, flags: int) -> int:
        silence = 0.0
        while silence < self._timeout:
            try:
                if count := self._socket.recv_into(room, 0, flags):
                    return count
                raise EOFError
            except BlockingIOError:
                silence += self._tick
        raise TimeoutError


def _parsed(head: str) -> Response:
    first, *lines = head.split("\r\n")
    if not first.startswith("HTTP/1.1 ") or not (status := first[9:12]).isdecimal():
        raise UnusualResponse
    pairs = [line.partition(":") for line in lines]
    return Response(int(status), {name.lower(): value.strip() for name, _, value in pairs})
