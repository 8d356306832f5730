"""Finds what a tar's hard links stand for, in two passes over its bytes."""

from .grouping import MAX_NAMES, short_name
from .parts import Part, PutAside
from .sparse import MAX_EXTENTS, Filled, SparseMap
from .tar import FILE, HARD_LINK, MAX_SAMPLE_BYTES, SPARSE
from .walk import TarWalk

_Span = tuple[int, int]  # an offset and a size


class HardLinks:
    """The contents of a tar's hard links. Feed all of it to `find`, and again to `collect`."""

    def __init__(self, put_aside: PutAside) -> None:
        self._walk, self._put_aside = TarWalk(0, defers=True), put_aside
        self._files: dict[bytes, _Span] = {}
        self._holes: dict[_Span, SparseMap] = {}
        self._targets: dict[int, _Span] = {}  # by the place of the link's header
        self._contents: dict[_Span, list[Part]] = {}
        self._ahead: list[_Span] | None = None
        self._extents = self._position = 0

    @property
    def complete(self) -> bool:
        return self._ahead == []

    def find(self, data: bytes | memoryview) -> None:
        for member in self._walk.feed(data):
            if len(self._files) + len(self._targets) == MAX_NAMES:
                return
            if member.kind == HARD_LINK and (span := self._files.get(short_name(member.link))):
                self._targets[member.start], self._contents[span] = span, []
            elif member.kind in (FILE, SPARSE) and member.size <= MAX_SAMPLE_BYTES:
                span = member.offset, member.size
                if member.holes:
                    self._extents += len(member.holes.extents) // 2
                    if self._extents > MAX_EXTENTS:
                        self._files.pop(short_name(member.name), None)
                        continue
                    self._holes[span] = member.holes
                self._files[short_name(member.name)] = span

    def collect(self, data: bytes | memoryview) -> None:
        if self._ahead is None:
            self._ahead, self._files = sorted(self._contents, reverse=True), {}
        start, self._position = self._position, self._position + len(data)
        while self._ahead and self._ahead[-1][0] <= self._position:
            offset, size = span = self._ahead[-1]
            part = memoryview(data)[max(offset - start, 0) : offset + size - start]
            self._contents[span].append(self._put_aside([part]))
            if offset + size > self._position:
                break
            self._ahead.pop()

    def content(self, start: int) -> list[Part] | None:
        """The content of the link at `start`. None if it dangles, or is past the limit."""
        if (span := self._targets.get(start)) is None:
            return None
        parts = self._contents[span]
        return [Filled(self._holes[span], parts)] if span in self._holes else parts
