"""The part that the streams of all sources share."""

import functools
from collections.abc import Callable
from typing import Any

from streamloader.reading.read_ahead import ReadAhead, ResumePoint

from .source import Position, Taken


class ReadAheadStream:
    """A stream whose samples come through a `ReadAhead`. Its producer may add to `skips`."""

    def __init__(self, ahead: ReadAhead, skips: list[Exception]) -> None:
        self._ahead, self._skips = ahead, skips

    @property
    def fill(self) -> float:
        return self._ahead.fill

    def ready(self, most: int) -> int:
        return self._ahead.ready(most)

    def take_skips(self) -> list[Exception]:
        skips, self._skips[:] = list(self._skips), ()
        return skips

    async def finish(self) -> None:
        pass

    async def close(self) -> None:
        await self._ahead.close()

    async def _take(self, count: int, position: Callable[[Any, int], Position]) -> Taken:
        """`take`, for a source whose `position` is made of a checkpoint and a release key."""
        parts, resume_point = await self._ahead.take(count)
        return Taken(parts, functools.partial(_position, position, resume_point))


def _position(make: Callable[[Any, int], Position], point: ResumePoint, count: int) -> Position:
    return make(*point(count))
