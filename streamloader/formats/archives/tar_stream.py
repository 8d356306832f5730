"""Takes a tar's bytes in order, and gives its samples with the members that are wanted."""

import bisect
import itertools
import operator
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .grouping import Grouper, Runs, Sample
from .parts import Part, PutAside, Stored
from .sparse import Filled
from .tar import MAX_SAMPLE_BYTES, Member, shown
from .walk import PlainRun, TarWalk

_offset = operator.itemgetter(0)


class Streamed(NamedTuple):
    """A sample from a stream, with the bytes of its wanted members."""

    row: int  # in its shard
    key: bytes
    start: int  # of its first header
    extensions: tuple[str, ...]
    contents: dict[str, list[Part]]  # of the wanted members
    size: int  # of those
    fault: str  # follows "<shard> "
    links: dict[str, Member]  # wanted members that are hard links, and so have no contents yet

    def spoilt(self, fault: str) -> "Streamed":
        return self._replace(contents={}, size=0, fault=self.fault or fault, links={})

    def with_contents(self, more: dict[str, list[Part]]) -> "Streamed":
        size = self.size + sum(len(part) for parts in more.values() for part in parts)
        if size > MAX_SAMPLE_BYTES:
            return self.spoilt(_too_large(self.key, self.start, size))
        return self._replace(contents=self.contents | more, size=size)


class Bulk(NamedTuple):
    """Samples of plain members with the same extensions, which lie in one part of a stream."""

    runs: Runs
    rows: list[int]  # in their shard
    wanted: tuple[str, ...]  # of the extensions
    spans: "array[int]"  # the offset and the size of each sample's wanted members in turn
    part: memoryview
    base: int  # the offset of `part`

    def between(self, start: int, stop: int) -> "Bulk":
        (extensions, keys, starts), width = self.runs, 2 * len(self.wanted)
        return self._replace(
            runs=Runs(extensions, keys[start:stop], starts[start:stop]),
            rows=self.rows[start:stop],
            spans=self.spans[start * width : stop * width],
        )


class Holding(NamedTuple):
    """How many bytes of an unfinished sample may stay in memory, and where the rest go."""

    most: int
    put_aside: PutAside


class TarStream:
    """A reader of a tar's runs of members with one key, which holds one at a time.

    It begins at `position`, where sample number `row` does.

    Args:
        is_sample: Whether a run gets a row. It may be asked before the run is complete.
        note: Is told of every complete run, after `is_sample` has been asked.
        defers: As for a `TarScanner`.
    """

    def __init__(
        self,
        position: int,
        row: int,
        takes: Callable[[int], bool],
        wants: Callable[[str], bool],
        archive: int = 0,
        *,
        is_sample: Callable[[Sample], bool] = lambda _: True,
        note: Callable[[Sample], object] = lambda _: None,
        holding: Holding | None = None,
        defers: bool = False,
    ) -> None:
        self._walk, self._grouper = TarWalk(position, archive, defers), Grouper(resolve_links=False)
        self._takes, self._wants, self._is_sample, self._note = takes, wants, is_sample, note
        self._start, self._holding = position, holding
        self.row = row
        self.archive = archive  # where the archive that holds sample number `row` begins
        self._blocks: list[tuple[int, memoryview | Stored]] = []

    @property
    def position(self) -> int:
        return self._walk.position

    @property
    def pending(self) -> tuple[int, bytes]:
        """Where the run that is not complete yet begins, and its key if that has been read."""
        current = self._grouper.current
        return (current.start, current.key) if current else (self._start, b"")

    @property
    def ignored(self) -> str:
        return self._grouper.ignored_in_words()

    @property
    def has_folders(self) -> bool:
        return self._grouper.has_folders

    def feed(self, data: bytes | memoryview) -> Iterator[Streamed]:
        start = self.position
        self._blocks.append((start, memoryview(data)))
        for member in self._walk.feed(data):
            run = self._grouper.add(member)
            if self._grouper.current and self._grouper.current.start == member.start:
                self.archive = self._walk.archive
            yield from self._complete(run)
        self._hold_pending(start, data)

    def feed_in_bulk(
        self, data: bytes | memoryview, note: Callable[[Runs], object]
    ) -> Iterator[Streamed | Bulk]:
        """As `feed`, if every run is a sample. `note` is told of those that come in bulk."""
        start = self.position
        self._blocks.append((start, memoryview(data)))
        for run, plain in self._walk.runs(data, self._grouper):
            self.archive = self._walk.archive
            yield from self._complete(run)
            for extensions, alike in itertools.groupby(plain, lambda run: tuple(run[2])):
                yield from self._bulk(extensions, list(alike), note)
        self._hold_pending(start, data)

    def finish(self) -> Iterator[Streamed]:
        self._walk.finish()
        yield from self._complete(self._grouper.current)

    def oversized(self) -> str:
        """The fault of a pending sample that is too large to hold, known before it is read."""
        size, (start, key) = sum(size for _, size in self._pending_spans()), self.pending
        return _too_large(key, start, size) if size > MAX_SAMPLE_BYTES else ""

    def _hold_pending(self, start: int, data: bytes | memoryview) -> None:
        """Keeps only the parts that the pending sample needs. `data` is the last, from `start`."""
        spans = self._pending_spans()
        if not spans or sum(size for _, size in spans) > MAX_SAMPLE_BYTES:
            self._blocks = []
            return
        blocks, holding = self._blocks, self._holding
        del blocks[: self._block_of(self.pending[0])]
        if not any(offset + size > start for offset, size in spans):
            blocks.pop()
        elif holding and (len(blocks) - 1) * len(data) >= holding.most:
            blocks[-1] = start, holding.put_aside([memoryview(data)])

    def _pending_spans(self) -> list[tuple[int, int]]:
        run = self._grouper.current
        if run is None or not (self._takes(self.row) and self._is_sample(run)):
            return []
        return [span for name, span in run.members.items() if self._wants(name)]

    def _bulk(
        self, extensions: tuple[str, ...], plain: list[PlainRun], note: Callable[[Runs], object]
    ) -> Iterator[Bulk]:
        first, self.row = self.row, self.row + len(plain)
        note(runs := _runs(extensions, plain))
        if not (rows := list(filter(self._takes, range(first, self.row)))):
            return
        if len(rows) < len(plain):
            plain = [plain[row - first] for row in rows]
            runs = _runs(extensions, plain)
        wanted, (base, part) = tuple(filter(self._wants, extensions)), self._blocks[-1]
        assert isinstance(part, memoryview)
        spans = [n for _, _, members in plain for name in wanted for n in members[name]]
        yield Bulk(runs, rows, wanted, array("q", spans), part, base)

    def _complete(self, run: Sample | None) -> Iterator[Streamed]:
        if run is None:
            return
        row, is_sample = self.row, self._is_sample(run)
        self.row += is_sample
        self._note(run)
        if not (is_sample and self._takes(row)):
            return
        contents, size = {}, 0
        for name, (offset, length) in run.members.items():
            if self._wants(name):
                contents[name] = self._parts(offset, length)
                size += length
        for name, member in run.indirect.items():
            if name in contents and member.holes:
                contents[name] = [Filled(member.holes, contents[name])]
                size += member.holes.size - member.size
        links = run.links and {name: link for name, link in run.links.items() if name in contents}
        sample = Streamed(row, run.key, run.start, tuple(run.members), contents, size, "", links)
        fault = run.fault or (size > MAX_SAMPLE_BYTES and _too_large(run.key, run.start, size))
        yield sample.spoilt(fault) if fault else sample

    def _parts(self, offset: int, size: int) -> list[Part]:
        blocks, end = self._blocks, offset + size
        if blocks and (at := blocks[-1][0]) <= offset:
            return [blocks[-1][1][offset - at : end - at]]
        first, stop = self._block_of(offset), bisect.bisect_left(blocks, end, key=_offset)
        return [block[max(offset - at, 0) : end - at] for at, block in blocks[first:stop]]

    def _block_of(self, offset: int) -> int:
        return max(bisect.bisect_right(self._blocks, offset, key=_offset) - 1, 0)


def outlines(before: int, keys: Iterable[bytes], starts: Iterable[int]) -> "array[int]":
    """A checksum of samples' keys and places after each of these, given that `before` them."""
    pairs = zip(keys, starts, strict=True)
    return array("I", [before := zlib.crc32(key, (before + at) & 0xFFFFFFFF) for key, at in pairs])


def _runs(extensions: tuple[str, ...], plain: list[PlainRun]) -> Runs:
    return Runs(extensions, [run[0] for run in plain], [run[1] for run in plain])


def _too_large(key: bytes, start: int, size: int) -> str:
    return (
        f"has {size:,} bytes in sample {shown(key)} at byte {start:,}, over the "
        "limit of 4 GiB. Split it, or leave its large member out of fields"
    )
