"""Scans a tar whose bytes come in order, cut anywhere."""

from collections.abc import Iterator

from .grouping import Grouper, Sample
from .tar import BLOCK, FILE, DoubtfulJoint, Member, TarScanner

try:
    from . import _plain

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False

PlainRun = tuple[bytes, int, dict[str, tuple[int, int]]]  # as a `Sample` begins


class TarWalk:
    """A `TarScanner` that keeps what it needs of one part for the next."""

    def __init__(self, position: int, archive: int = 0, defers: bool = False) -> None:
        self.position = position
        self._scanner = TarScanner(position, archive, defers)
        self._tail = b""  # a header that is not whole yet, and the block before it

    @property
    def archive(self) -> int:
        return self._scanner.archive

    @property
    def doubt(self) -> DoubtfulJoint | None:
        return self._scanner.doubt

    def feed(self, part: bytes | memoryview) -> Iterator[Member]:
        """The members whose headers end in this part."""
        data, base = self._after_tail(part)
        yield from self._scanner.scan(data, base)
        self._keep_tail(data, base)

    def runs(
        self, part: bytes | memoryview, grouper: Grouper
    ) -> Iterator[tuple[Sample | None, list[PlainRun]]]:
        """Adds those members to a `grouper` that resolves no links.

        Whenever runs have begun, it gives those that are now complete: the one that the grouper
        had, and plain ones whose data is all in this part.
        """
        data, base = self._after_tail(part)
        members = self._scanner.scan(data, base)
        while True:
            if begun := self._plain_runs(data, base, grouper.current):
                yield grouper.begin(Sample(*begun.pop())), begun
            if (member := next(members, None)) is None:
                break
            earlier = grouper.current
            grouper.add(member)
            if grouper.current is not earlier:
                yield earlier, []
        self._keep_tail(data, base)

    def finish(self) -> None:
        base = self.position - len(self._tail)
        self._scanner.finish(self.position, self._tail[self._scanner.position - base :])

    def _plain_runs(
        self, data: bytes | memoryview, base: int, latest: Sample | None
    ) -> list[PlainRun]:
        """Passes the plain members that come next, in C. Some may join the `latest` run."""
        scanner = self._scanner
        if not (IS_COMPILED and scanner.is_between_members):
            return []
        key, members = (latest.key, latest.members) if latest else (None, {})
        if not (found := _plain.runs(data, scanner.position - base, base, key, members)):
            return []
        runs, name, start, offset, size = found
        scanner.pass_member(Member(name, FILE, start, offset, size, b""))
        return runs

    def _after_tail(self, part: bytes | memoryview) -> tuple[bytes | memoryview, int]:
        self.position += len(part)
        data = self._tail + part if self._tail else part
        return data, self.position - len(data)

    def _keep_tail(self, data: bytes | memoryview, base: int) -> None:
        self._tail = bytes(data[max(self._scanner.position - BLOCK - base, 0) :])
