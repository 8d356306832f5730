"""Decides when a streamed shard's members may lie apart, and reads it through to find out.

Nothing at a shard's start proves that they do not, and reading every shard twice costs too much.
The order is the same whether or not a shard is searched.
"""

import asyncio
import contextlib
import logging
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from streamloader.formats.archives.compression import CompressionError
from streamloader.formats.archives.grouping import Runs, Sample
from streamloader.formats.archives.returns import SeenKeys, TailFinder, Tails, TooManyKeys
from streamloader.formats.archives.tar import TarError
from streamloader.formats.archives.tar_stream import Holding, Streamed, TarStream
from streamloader.reading.scratch import Scratch
from streamloader.runtime.tasks import on_thread
from streamloader.samples.table import Selector
from streamloader.storage.files import File

from .shard_bytes import Depth, ShardBytes

log = logging.getLogger("streamloader")

Shape = frozenset[str]  # the extensions of a run

CURE = "unpack the shard and pack it again with tar --sort=name"

_MOST_SHAPES = 16  # that are kept of a shard
_CHEAP_BYTES = 2**28  # are searched on a slight doubt
_FEW_RUNS = 16  # more would have shown a mixture of extensions, if members lay apart
_DEPTH = Depth(8)


class Watch:
    """What the runs of one shard have shown so far.

    Args:
        passed: The checksums of the shapes before the first run that it sees, if there were any.
    """

    def __init__(self, passed: tuple[int, ...] | None) -> None:
        self._seen, self._is_blind = SeenKeys(), passed is not None
        self._shapes: dict[Shape, int] = {}
        self.checksums = passed or ()
        self.runs = 0
        self.latest: set[Shape] = set()
        self.returned: Sample | None = None  # the first run that has its key's extensions again
        self.is_certain = False  # that a key is back with other extensions
        self.is_strange = False  # whether a run may be the return of a key that it has not seen

    @property
    def shapes(self) -> Iterable[Shape]:
        return self._shapes.keys()

    def add(self, runs: Sequence[Runs]) -> None:
        self.runs += sum([len(alike.keys) for alike in runs])
        self.latest = {frozenset(alike.extensions) for alike in runs}
        if new := self.latest - self._shapes.keys():
            for checksum, shape in sorted((_checksum(shape), shape) for shape in new):
                if len(self._shapes) < _MOST_SHAPES:
                    self._shapes[shape] = checksum
                if checksum not in self.checksums:
                    self.is_strange |= self._is_blind and bool(self.checksums)
                    self.checksums = (*self.checksums, checksum)[:_MOST_SHAPES]
        for run, is_whole in self._seen.add(runs):
            self.is_certain |= not is_whole
            self.returned = self.returned or (run if is_whole else None)


class Found(NamedTuple):
    """What a search of a shard has found."""

    tails: Tails
    damage: str = ""  # that ended it


class Joiner:
    """Searches a dataset's shards for members that lie apart, and learns which doubts are idle.

    Args:
        looks_ahead: Whether to search the start of any shard that begins with lone members.
    """

    def __init__(self, selectors: tuple[Selector, ...] | None, looks_ahead: bool = False) -> None:
        self._selectors, self._looks_ahead = selectors, looks_ahead
        self._harmless: set[Shape] = set()  # of samples that lack a member, and never get it
        self._adjacent: set[File] = set()  # shards in which nothing was found
        self._has_found = False
        self._turn = asyncio.Lock()  # one search may settle the others' doubts, and holds each key

    def reach(self, file: File, watch: Watch, has_folders: bool) -> float:
        """How many bytes are worth searching for more members of the latest runs."""
        if file in self._adjacent:
            return 0
        if watch.is_certain or watch.is_strange:
            return math.inf
        if not (partial := set(filter(self._is_partial, watch.latest))):
            return 0
        if self._has_found or any(a.isdisjoint(b) for a in partial for b in watch.shapes):
            return math.inf
        if partial <= self._harmless:
            return 0
        is_cheap = not file.remote and file.size <= _CHEAP_BYTES
        is_early, none_is_whole = watch.runs < _FEW_RUNS, all(map(self._is_partial, watch.shapes))
        if is_cheap or (has_folders and is_early) or (self._selectors and none_is_whole):
            return math.inf
        # Without fields, a lone member may well be a whole sample.
        is_doubtful = self._selectors is None and (is_early or none_is_whole)
        return _CHEAP_BYTES if is_doubtful and self._looks_ahead else 0

    async def search(
        self,
        file: File,
        wants: Callable[[str], bool],
        holding: Holding | None,
        reach: Callable[[], float],
    ) -> Found | None:
        """Reads a shard through, unless nothing lies apart within `reach` once its turn comes.

        It may raise `TooManyKeys`.
        """
        async with self._turn:
            if not (most := reach()):
                return None
            log.info("%s is read twice, since its samples' members may lie apart.", file.url)
            scratch, damage = Scratch(CURE), ""
            finder = TailFinder(scratch.put)
            stream = TarStream(
                0,
                0,
                lambda _: True,
                wants,
                is_sample=finder.has_returned,
                note=finder.note,
                holding=holding,
                defers=True,
            )

            def add(runs: Iterable[Streamed]) -> None:
                for run in runs:
                    finder.add(run)

            try:
                async with contextlib.aclosing(ShardBytes(file, _DEPTH).parts()) as parts:
                    async for part in parts:
                        await on_thread(add, stream.feed(part))
                        if stream.position > most and not finder.has_tails:
                            self._harmless |= finder.shapes
                            return None
                await on_thread(add, stream.finish())
            except TooManyKeys:
                raise
            except (TarError, CompressionError) as error:
                damage = str(error)
            tails = await on_thread(finder.finish, scratch.everything())
            if len(tails):
                self._has_found = True
            elif not tails.faults:
                self._adjacent.add(file)
                self._harmless |= set() if damage else finder.shapes
            return Found(tails, damage)

    def _is_partial(self, shape: Shape) -> bool:
        if self._selectors is None:
            return len(shape) == 1
        return any(shape.isdisjoint(selector) for selector in self._selectors)


def _checksum(shape: Shape) -> int:
    return zlib.crc32("/".join(sorted(shape)).encode(errors="surrogateescape"))
