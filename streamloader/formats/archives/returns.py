"""Keys that come back in a streamed tar: noticing them, and joining their members as an index does.

A *tail* is a later run of a sample's members, as `tar czf x.tgz folder` leaves them. Its *head* is
the sample's first run, where the whole sample is given out.
"""

import bisect
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .grouping import (
    MAX_MEMBERS,
    MAX_NAMES,
    Runs,
    Sample,
    repeat_in_words,
    return_in_words,
    short_name,
    too_many_members,
)
from .parts import Part, PutAside, Stored
from .tar import Member, TarError
from .tar_stream import Streamed

_UNWANTED = -1
_Hashes = NDArray[np.int64]


class TooManyKeys(TarError):
    """A tar with too many members to join."""

    def __init__(self) -> None:
        super().__init__(
            f"has samples whose members lie apart, and more than the limit of {MAX_NAMES:,} "
            "members for joining them. Unpack it, and pack it again with streamloader pack"
        )


class SeenKeys:
    """The keys that a stream has passed, at 16 bytes each. It keeps at least the last MAX_NAMES."""

    def __init__(self) -> None:
        # Hashes of keys, in order, and of their extensions. Each pair is longer than the next.
        self._levels: list[tuple[_Hashes, _Hashes]] = []
        self._recent: dict[int, int] = {}

    def add(self, all_runs: Sequence[Runs]) -> list[tuple[Sample, bool]]:
        """The runs whose keys have come before, and whether each has the extensions it had."""
        older = self._in_levels([key for runs in all_runs for key in runs.keys])
        recent, returns = self._recent, []
        for extensions, keys, starts in all_runs:
            shape = hash(frozenset(extensions))
            for key, start in zip(keys, starts, strict=True):
                if (hashed := hash(key)) in older or hashed in recent:
                    earlier = older.get(hashed, recent.get(hashed))
                    returns.append((Sample(key, start), earlier == shape))
                else:
                    recent[hashed] = shape
        if len(self._recent) >= 2048:
            self._compact()
        return returns

    def _in_levels(self, keys: list[bytes]) -> dict[int, int]:
        found: dict[int, int] = {}
        wanted = np.array(list(map(hash, keys)), np.int64)
        for level, shapes in self._levels:
            at = level.searchsorted(wanted)
            if len(at := at[level.take(at, mode="clip") == wanted]):
                found.update(zip(level[at].tolist(), shapes[at].tolist(), strict=True))
        return found

    def _compact(self) -> None:
        keys, shapes = np.array([list(self._recent), list(self._recent.values())], np.int64)
        levels, self._recent = self._levels, {}
        while levels and len(levels[-1][0]) <= min(2 * len(keys), MAX_NAMES // 4):
            keys, shapes = map(np.concatenate, zip(levels.pop(), (keys, shapes), strict=True))
        order = keys.argsort(kind="stable")
        levels.append((keys[order], shapes[order]))
        if sum(len(level) for level, _ in levels[1:]) >= MAX_NAMES:
            del levels[0]


class Tails:
    """A tar's tails, with their wanted members put aside, and its repeated members."""

    def __init__(self) -> None:
        self.faults: dict[int, str] = {}  # by the start of a head
        self.returned = ""  # the first key that is two samples, in words
        self._starts, self._heads = array("q"), array("q")  # of each tail, in order
        # For each member of a tail: its head, its extension's number, its offset and its size.
        self._members: tuple[Sequence[int], ...] = array("q"), array("q"), array("q"), array("q")
        self._extensions: list[str] = []
        self._links: dict[int, dict[str, Member]] = {}  # by the start of a head
        self._contents: Stored | None = None

    def __len__(self) -> int:
        return len(self._starts)

    def head_of(self, start: int) -> int | None:
        """Where the head of the run at `start` is, if that is a tail."""
        at = bisect.bisect_left(self._starts, start)
        return self._heads[at] if at < len(self._starts) and self._starts[at] == start else None

    def joined(self, head: Streamed) -> Streamed:
        """The whole sample."""
        heads, codes, offsets, sizes = self._members
        first = bisect.bisect_left(heads, head.start)
        rows = range(first, bisect.bisect_right(heads, head.start, first))
        contents: dict[str, list[Part]] = {}
        for row in rows:
            if sizes[row] != _UNWANTED:
                assert self._contents is not None
                part = self._contents[offsets[row] : offsets[row] + sizes[row]]
                contents[self._extensions[codes[row]]] = [part]
        whole = head._replace(
            extensions=(*head.extensions, *(self._extensions[codes[row]] for row in rows)),
            links=head.links | self._links.get(head.start, {}),
        )
        fault = head.fault or self.faults.get(head.start)
        return whole.spoilt(fault) if fault else whole.with_contents(contents)


class _Whole(NamedTuple):
    """A sample, as far as its runs have been met."""

    start: int
    extensions: frozenset[str]


class TailFinder:
    """Makes `Tails` from one pass of a `TarStream`, whose `is_sample` is `has_returned`."""

    def __init__(self, put_aside: PutAside) -> None:
        self._put_aside = put_aside
        self._tails = Tails()
        self._latest: dict[bytes, _Whole] = {}
        self._earlier: dict[bytes, list[_Whole]] = {}  # by key, for those that are several samples
        self._shapes: dict[frozenset[str], frozenset[str]] = {}  # so that equal ones are shared
        self._codes: dict[str, int] = {}
        self._members = array("q")
        self._count = self._size = 0

    @property
    def shapes(self) -> set[frozenset[str]]:
        """The sets of extensions that were met."""
        return set(self._shapes)

    @property
    def has_tails(self) -> bool:
        return bool(self._tails)

    def has_returned(self, run: Sample) -> bool:
        return short_name(run.key) in self._latest

    def note(self, run: Sample) -> None:
        # A long name, a link or a fault is kept whole, and so counts as several.
        self._count += len(run.members) * (1 + len(run.key) // 256) + 16 * len(run.links)
        if self._count > MAX_NAMES:
            raise TooManyKeys
        self._latest.setdefault(short_name(run.key), self._whole(run.start, frozenset(run.members)))

    def add(self, run: Streamed) -> None:
        """Takes a run whose key has come before."""
        name, extensions, tails = short_name(run.key), frozenset(run.extensions), self._tails
        head = self._latest[name]
        if not head.extensions.isdisjoint(extensions):
            self._earlier.setdefault(run.key, []).append(head)
            self._latest[name] = self._whole(run.start, extensions)
            return
        tails._starts.append(run.start)
        tails._heads.append(head.start)
        if len(head.extensions) + len(extensions) > MAX_MEMBERS:
            tails.faults.setdefault(head.start, too_many_members(Sample(run.key, head.start)))
            return
        self._latest[name] = self._whole(head.start, head.extensions | extensions)
        if run.fault:
            tails.faults.setdefault(head.start, run.fault)
        if run.links:
            tails._links.setdefault(head.start, {}).update(run.links)
        for extension in run.extensions:
            parts = run.contents.get(extension)
            size = _UNWANTED if parts is None else len(self._put_aside(parts))
            code = self._codes.setdefault(extension, len(self._codes))
            self._members.extend((head.start, code, self._size, size))
            self._size += max(size, 0)

    def finish(self, contents: Stored | None) -> Tails:
        """`contents` is all that was put aside, end to end."""
        tails, first_return = self._tails, None
        for key, earlier in self._earlier.items():
            whole, *others = *earlier, self._latest[short_name(key)]
            for other in others:
                later = Sample(key, other.start, dict.fromkeys(sorted(other.extensions), (0, 0)))
                if other.extensions < whole.extensions:
                    tails.faults.setdefault(whole.start, repeat_in_words(later))
                    tails.faults[other.start] = repeat_in_words(later)
                else:
                    whole, first_return = other, first_return or later
        tails.returned = return_in_words(first_return) if first_return else ""
        members = np.frombuffer(self._members, np.int64).reshape(-1, 4)
        members = members[members[:, 0].argsort(kind="stable")]
        tails._members = tuple(array("q", column.tobytes()) for column in members.T)
        tails._extensions, tails._contents = list(self._codes), contents
        return tails

    def _whole(self, start: int, extensions: frozenset[str]) -> _Whole:
        if len(self._shapes) < 1024 and len(extensions) < 64:
            extensions = self._shapes.setdefault(extensions, extensions)
        return _Whole(start, extensions)
