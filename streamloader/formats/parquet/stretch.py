"""A stretch of a file that is read from its start, and fetched as the need arises."""

from collections.abc import Callable

# Gives the bytes at an offset, of a size. It blocks, and gives fewer where the file has no more.
Fetch = Callable[[int, int], memoryview]

_NOTHING = memoryview(b"")


class Stretch:
    """The bytes from `at` to `end`, fetched `fetch_size` at a time. Each is fetched once."""

    def __init__(self, fetch: Fetch, at: int, end: int, fetch_size: int) -> None:
        self._fetch, self._at, self._end, self._fetch_size = fetch, at, end, fetch_size
        self._ahead = _NOTHING

    @classmethod
    def over(cls, content: memoryview) -> "Stretch":
        return cls(lambda at, size: content[at : at + size], 0, len(content), len(content))

    @property
    def left(self) -> int:
        return self._end - self._at

    @property
    def is_at_hand(self) -> bool:
        """Whether all that is left has been fetched."""
        return len(self._ahead) == self.left

    def peek(self, least: int = 1) -> memoryview:
        """The next bytes: at least so many, or all that are left."""
        had = len(self._ahead)
        if had < min(least, self.left):
            size = min(max(least - had, self._fetch_size), self.left - had)
            more = self._fetch(self._at + had, size)
            self._ahead = memoryview(b"".join([self._ahead, more])) if had else more
        return self._ahead

    def skip(self, size: int) -> None:
        self._at += size
        self._ahead = self._ahead[size:] or _NOTHING  # an empty slice would keep the memory

    def read(self, size: int) -> memoryview:
        """Up to `size` bytes, and none only at the end."""
        content = self.peek()[:size]
        self.skip(len(content))
        return content

    def readinto(self, out: memoryview) -> int:
        content = self.read(len(out))
        out[: len(content)] = content
        return len(content)

    def split_off(self, size: int) -> "Stretch":
        """The next `size` bytes, as a stretch of their own."""
        part = Stretch(self._fetch, self._at, self._at + size, self._fetch_size)
        part._ahead = (self.peek(size) if size <= self._fetch_size else self._ahead)[:size]
        self.skip(size)
        return part

    def again(self) -> "Stretch":
        """A stretch of the same bytes, which fetches them anew unless all are at hand."""
        if self.is_at_hand:
            return Stretch.over(self._ahead)
        return Stretch(self._fetch, self._at, self._end, self._fetch_size)
