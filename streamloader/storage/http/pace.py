"""Gives up on a body that comes too slowly. A timeout for silence alone would let it drip."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from streamloader.storage.retry import RetryableError

TOO_SLOW = "the server went silent, or sends too slowly"

# Bytes a second. A range is taken up again at its byte, which costs next to nothing. Any other
# body begins again, so it is given up only when there is no hope for it.
LEAST_RANGE_RATE, LEAST_RATE = 2**15, 2**10

Progress = Callable[[int], None]  # is told of each further count of bytes


@contextlib.asynccontextmanager
async def paced(timeout: float, rate: int) -> AsyncIterator[Progress]:
    """A block that fails, retryably, if its progress over `timeout` seconds is below `rate`."""
    loop, count = asyncio.get_running_loop(), 0

    def progress(more: int) -> None:
        nonlocal count
        count += more
        if count >= rate * timeout and limit and not limit.expired():
            count = 0
            limit.reschedule(loop.time() + timeout)

    limit: asyncio.Timeout | None
    try:
        async with asyncio.timeout(timeout) as limit:
            yield progress
    except TimeoutError:
        raise RetryableError(TOO_SLOW) from None
    finally:
        limit = None  # it holds the task, whose error would hold this frame
