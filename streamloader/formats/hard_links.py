"""Finds what a tar's hard links stand for, in two passes over its bytes."""

from .tar import FILE, HARD_LINK, TarWalk

MAX_LINKED_BYTES = 2**26


class HardLinks:
    """The contents of a tar's hard links. Feed all of it to `find`, and again to `collect`."""

    def __init__(self) -> None:
        self._walk = TarWalk(0)
        self._files: dict[bytes, tuple[int, int]] = {}
        self._targets: dict[int, tuple[int, int]] = {}  # by the place of the link's header
        self._contents: dict[tuple[int, int], bytearray] = {}
        self._ahead: list[tuple[int, int]] | None = None
        self._held = self._position = 0

    @property
    def complete(self) -> bool:
        return self._ahead == []

    def find(self, data: bytes) -> None:
        for member in self._walk.feed(data):
            if member.kind == FILE:
                self._files[member.name] = member.offset, member.size
            elif member.kind == HARD_LINK and (span := self._files.get(member.link)):
                if span not in self._contents and self._held + span[1] <= MAX_LINKED_BYTES:
                    self._contents[span] = bytearray()
                    self._held += span[1]
                self._targets[member.start] = span

    def collect(self, data: bytes) -> None:
        if self._ahead is None:
            self._ahead, self._files = sorted(self._contents, reverse=True), {}
        start, self._position = self._position, self._position + len(data)
        while self._ahead and self._ahead[-1][0] <= self._position:
            offset, size = span = self._ahead[-1]
            self._contents[span] += data[max(offset - start, 0) : offset + size - start]
            if offset + size > self._position:
                break
            self._ahead.pop()

    def content(self, start: int) -> bytearray | None:
        """The content of the link at `start`. None if it dangles, or is past the limit."""
        return self._contents.get(self._targets.get(start, (-1, 0)))
