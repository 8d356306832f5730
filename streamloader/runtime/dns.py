"""Looks host names up on threads of our own.

uvloop would start libuv's pool of threads for it. A forked child lacks those, and crashes at its
exit as libuv tries to join them.
"""

import asyncio
import contextlib
import socket
import threading
from concurrent.futures import Future
from typing import Any


async def getaddrinfo(
    host: Any, port: Any, *, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
) -> Any:
    """In place of an event loop's. A look-up cannot be stopped, so nothing waits for its thread."""
    with contextlib.suppress(socket.gaierror):
        return socket.getaddrinfo(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)
    found: Future[Any] = Future()

    def look() -> None:
        if found.set_running_or_notify_cancel():
            try:
                found.set_result(socket.getaddrinfo(host, port, family, type, proto, flags))
            except Exception as error:
                found.set_exception(error)

    threading.Thread(target=look, name="streamloader-names", daemon=True).start()
    return await asyncio.wrap_future(found)
