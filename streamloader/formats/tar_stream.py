"""Takes a tar's bytes in order, and gives its samples with the members that are wanted."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .grouping import Grouper, Sample, repeat_in_words, return_in_words
from .tar import MAX_SAMPLE_BYTES, Member, TarWalk, shown

# If a shard's members lie apart, one of its first keys is all but sure to come back.
_KEYS_REMEMBERED = 2048


class Streamed(NamedTuple):
    """A sample from a stream, with the bytes of its wanted members."""

    row: int  # in its shard
    key: bytes
    extensions: tuple[str, ...]
    contents: dict[str, list[memoryview]]  # of the wanted members, in pieces
    size: int  # of those
    fault: str  # follows "<shard> "
    links: dict[str, Member]  # wanted members that are hard links, and so have no contents yet


class TarStream:
    """A reader of a tar's samples, which holds one at a time.

    It begins at `position`, where sample number `row` does.
    """

    def __init__(
        self,
        position: int,
        row: int,
        takes: Callable[[int], bool],
        wants: Callable[[str], bool],
        archive: int = 0,
    ) -> None:
        self._walk, self._grouper = TarWalk(position, archive), Grouper(resolve_links=False)
        self._takes, self._wants = takes, wants
        self._start = position
        self.row = row
        self.archive = archive  # where the archive that holds sample number `row` begins
        self._blocks: list[tuple[int, memoryview]] = []
        self._seen: dict[bytes, tuple[str, ...]] = {}
        # These change no row, because a resumed stream has not seen the earlier keys.
        self.apart = ""  # says so, if a sample's members have been found apart, or repeated
        self.returned = ""  # says so, if a key has come back as another sample

    @property
    def position(self) -> int:
        return self._walk.position

    @property
    def pending(self) -> tuple[int, bytes]:
        """Where sample number `row` begins, and its key if that has been read."""
        current = self._grouper.current
        return (current.start, current.key) if current else (self._start, b"")

    @property
    def ignored(self) -> str:
        return self._grouper.ignored_in_words()

    def feed(self, data: bytes) -> Iterator[Streamed]:
        self._blocks.append((self.position, memoryview(data)))
        for member in self._walk.feed(data):
            sample = self._grouper.add(member)
            if self._grouper.current and self._grouper.current.start == member.start:
                self.archive = self._walk.archive
            if sample:
                yield from self._complete(sample)
        current = self._grouper.current
        spans = self._wanted(current).values() if current and self._takes(self.row) else ()
        if sum(size for _, size in spans) > MAX_SAMPLE_BYTES:
            spans = ()
        self._blocks = [
            (at, block)
            for at, block in self._blocks
            if any(at < offset + size and offset < at + len(block) for offset, size in spans)
        ]

    def finish(self) -> Iterator[Streamed]:
        self._walk.finish()
        if self._grouper.current:
            yield from self._complete(self._grouper.current)

    def oversized(self) -> str:
        """The fault of a pending sample that is too large to hold, known before it is read."""
        current = self._grouper.current
        size = sum(size for _, size in self._wanted(current).values()) if current else 0
        if current is None or size <= MAX_SAMPLE_BYTES or not self._takes(self.row):
            return ""
        return _too_large(current, size)

    def _wanted(self, sample: Sample) -> dict[str, tuple[int, int]]:
        return {name: span for name, span in sample.members.items() if self._wants(name)}

    def _complete(self, sample: Sample) -> Iterator[Streamed]:
        row, self.row = self.row, self.row + 1
        extensions = tuple(sample.members)
        if (earlier := self._seen.get(sample.key)) and sample.members.keys().isdisjoint(earlier):
            self.apart = self.apart or (
                f"has members of sample {shown(sample.key)} apart from each other, the later at "
                f"byte {sample.start:,}, so they cannot be streamed together. Index the shard, or "
                "pack it again with tar --sort=name"
            )
        elif earlier and sample.members.keys() < set(earlier):
            self.apart = self.apart or repeat_in_words(sample)
        elif earlier:
            self.returned = self.returned or return_in_words(sample)
        elif len(self._seen) < _KEYS_REMEMBERED:
            self._seen[sample.key] = extensions
        if self._takes(row):
            spans = self._wanted(sample)
            size = sum(size for _, size in spans.values())
            size += sum(
                m.holes.size - m.size for e, m in sample.indirect.items() if e in spans and m.holes
            )
            if fault := sample.fault or (
                _too_large(sample, size) if size > MAX_SAMPLE_BYTES else ""
            ):
                spans, size = {}, 0
            contents = {name: self._pieces(*span) for name, span in spans.items()}
            for name, member in sample.indirect.items():
                if name in contents and member.holes:
                    contents[name] = list(member.holes.filled(contents[name]))
            links = {name: link for name, link in sample.links.items() if name in spans}
            yield Streamed(row, sample.key, extensions, contents, size, fault, links)

    def _pieces(self, offset: int, size: int) -> list[memoryview]:
        return [
            block[max(offset - at, 0) : offset + size - at]
            for at, block in self._blocks
            if at < offset + size and offset < at + len(block)
        ]


def _too_large(sample: Sample, size: int) -> str:
    return (
        f"has {size:,} bytes in sample {shown(sample.key)} at byte {sample.start:,}, over the "
        "limit of 4 GiB. Split it, or leave its large member out of fields"
    )
