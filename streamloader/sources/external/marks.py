"""Resumes an iterable from its own state, if it proves to go on with the same samples."""

import functools
import logging
import zlib
from concurrent.futures import Executor
from typing import NamedTuple

from .calls import Results
from .encoding import Encoded
from .iterables import Reader
from .own_state import OwnState
from .user_code import UserCode

log = logging.getLogger("streamloader")

_SPAN = 256  # a rank's samples that a mark's checksum covers. Saved states rest on this,
_HEAD = 1024  # and on how many bytes of each member it covers.
_CHECKED_AT_ONCE = 8


class Mark(NamedTuple):
    """An iterable's state after `seen` items, and a checksum of this rank's next samples."""

    state: str
    seen: int
    checksum: int


class MarkingReader(Reader):
    """One pass of an iterable that has epochs or a state.

    `mark` is the latest whose samples have all been read. So a resume from it has checked them
    before it comes to any that it must deliver.
    """

    def __init__(
        self,
        code: UserCode,
        thread: Executor,
        arrays: frozenset[str],
        own: OwnState,
        world_size: int,
    ) -> None:
        super().__init__(code, thread, arrays)
        self._own, self._world_size = own, world_size
        self.mark: Mark | None = None
        self._open_mark: Mark | None = None
        self._covered = 0  # samples in its checksum so far
        self._is_whole = False

    async def begin(self, cycle: int, sets_epoch: bool, mark: Mark | None, first: int) -> None:
        """Makes ready to give item `first`: from `mark` if that holds, and else from the start."""
        begin = functools.partial(self._own.begin, cycle, sets_epoch)
        if not (mark and self._own.can_resume and _span(mark, self._world_size)[-1] < first):
            self.prepare = functools.partial(begin, None)
            return
        self.prepare, self.seen = functools.partial(begin, mark.state), mark.seen
        if await self._follows(mark):
            await self._on_thread(self._own.resumed)
            self.mark = mark
            return
        log.warning(
            "%s did not go on with the same samples after its load_state_dict()%s, so it is read "
            "again from its beginning.",
            self._code.name,
            f" ({self.error!r})" if self.error else "",
        )
        self._own.can_resume = False
        await self.restart()
        self.prepare = functools.partial(begin, None)
        if not await self._follows(mark) and self.error is None:
            log.warning(
                "%s gives other samples than before the state was saved, so this epoch may repeat "
                "some and miss others. If only their contents are random, give each a __key__.",
                self._code.name,
            )

    async def read(self, numbers: range) -> Results:
        results = await super().read(numbers)
        self._is_whole = len(results) < len(numbers) and self.error is None
        if (mark := self._open_mark) is not None:
            checksum = _checksum(results[: _SPAN - self._covered], mark.checksum)
            self._open_mark = mark._replace(checksum=checksum)
            self._covered += len(results)
            if self._covered >= _SPAN:
                self.mark, self._open_mark = self._open_mark, None
        if self._open_mark is None and self._own.can_resume and len(results) == len(numbers):
            await self._on_thread(self._take_mark)
        return results

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._thread.submit(self._own.end, self._is_whole)

    def _take_mark(self) -> None:
        if (state := self._own.text()) is not None:
            self._open_mark, self._covered = Mark(state, self.seen, 0), 0

    async def _follows(self, mark: Mark) -> bool:
        """Reads the samples after `mark`, and tells whether they are the same as before."""
        numbers, checksum = _span(mark, self._world_size), 0
        for start in range(0, _SPAN, _CHECKED_AT_ONCE):
            results = await super().read(numbers[start : start + _CHECKED_AT_ONCE])
            if len(results) < _CHECKED_AT_ONCE:
                return False
            checksum = _checksum(results, checksum)
        return checksum == mark.checksum


def _span(mark: Mark, world_size: int) -> range:
    """The numbers of the items in a mark's checksum. The last one seen was this rank's."""
    return range(mark.seen - 1, mark.seen + _SPAN * world_size, world_size)[1:]


def _checksum(results: Results, checksum: int) -> int:
    """Of the samples' keys, or of the beginnings of their members where they have none."""
    for sample in results:
        if isinstance(sample, Encoded) and sample.key is not None:
            checksum = zlib.crc32(sample.key + b"\0", checksum)
        elif isinstance(sample, Encoded):
            for _, (offset, size) in sorted(sample.spans.items()):
                head = sample.content.data[offset : offset + min(size, _HEAD)]
                checksum = zlib.crc32(head, zlib.crc32(b"%d" % size, checksum))
    return checksum
