"""The keys that a user names, held compactly, and the search for them among a dataset's."""

import itertools
import numbers
import re
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

import numpy as np

from streamloader.order.hashing import Hashes, hashed
from streamloader.sources.key_runs import RUN_SAMPLES, Keys
from streamloader.storage.redaction import redacted

from .bitmap import Mask

_LONGEST = 2**13
_KINDS = "A key is text, bytes or an int, and goes with its shard as a (shard, key) pair"


def hashes(keys: Keys, seed: int) -> Hashes:
    """A hash of each key, whatever the array's width. Splits rest on it, so it cannot change."""
    words = keys.astype(f"S{-(-keys.itemsize // 8) * 8}").view("<u8").reshape(len(keys), -1)
    state = np.full(len(keys), seed, np.uint64)
    for word in words.T:
        state = np.where(word, hashed(state, word), state)  # no key holds a zero byte
    return state


@dataclass(frozen=True, repr=False)
class KeyList:
    """Keys, as runs that are joined by zero bytes. That of a pair begins like `7/`."""

    runs: tuple[bytes, ...]
    shards: tuple[str, ...]  # what those numbers stand for; empty unless there are pairs

    @classmethod
    def of(cls, given: Any) -> "KeyList":
        shards: dict[str, int] = {}
        runs, forms = [], set()
        for some in _slices(given):
            kinds = set(map(type, some))
            forms |= {issubclass(kind, tuple | list) for kind in kinds}
            if len(forms) > 1:
                raise TypeError("select takes keys or (shard, key) pairs, but not both at once.")
            if kinds == {str}:
                joined = "\0".join(some).encode(errors="surrogateescape")
            else:
                joined = b"\0".join(
                    [_paired(k, shards) if True in forms else _key(k) for k in some]
                )
            if joined.count(0) >= len(some):
                raise ValueError("No key can hold a NUL.")
            if max(map(len, joined.split(b"\0"))) > _LONGEST:
                raise ValueError(f"No key is over {_LONGEST:,} bytes. Pass values of __key__.")
            runs.append(joined)
        if not runs:
            raise ValueError("select needs at least one key, and there is none.")
        return cls(tuple(runs), tuple(shards))

    def __iter__(self) -> Iterator[str | tuple[str, str]]:
        """The keys or pairs, as text."""
        for run in self.runs:
            for text in run.decode(errors="surrogateescape").split("\0"):
                number, _, key = text.partition("/")
                yield (self.shards[int(number)], key) if self.shards else text


class Search:
    """Looks for a list's keys by 128 bits of hash, and remembers which it has met."""

    def __init__(self, wanted: KeyList) -> None:
        self._wanted = wanted
        self._prefixes = {name: b"%d/" % number for number, name in enumerate(wanted.shards)}
        self._depths = {name.count("/") + 1 for name in wanted.shards}
        count = sum(run.count(0) + 1 for run in wanted.runs)
        first, second, at = np.empty(count, np.uint64), np.empty(count, np.uint64), 0
        for run in wanted.runs:
            keys = np.array(run.split(b"\0"))
            rows, at = slice(at, at + len(keys)), at + len(keys)
            first[rows], second[rows] = hashes(keys, 1), hashes(keys, 2)
        places = np.argsort(first)
        first = first[places]
        second = second[places]
        is_new = np.ones(count, bool)
        is_new[1:] = (first[1:] != first[:-1]) | (second[1:] != second[:-1])
        self._places = np.minimum.reduceat(places, np.flatnonzero(is_new))
        del places
        # The highest hash comes last, so that every search ends.
        self._first = np.append(first[is_new], np.uint64(2**64 - 1))
        self._second = second[is_new]
        del first, second
        self._is_met = np.zeros(len(self._places), bool)
        # Where the hashes that share their leading bits begin. Bisecting would wait for memory.
        bits = max(len(self._places).bit_length() - 1, 1)
        self._shift = np.uint64(64 - bits)
        counts = np.bincount((self._first >> self._shift).view(np.int64), minlength=2**bits)
        self._starts = counts.cumsum() - counts

    def prefixes(self, urls: Sequence[str]) -> list[list[bytes]]:
        """Each way in which the list's keys may begin, by URL. None if it names no such shard."""
        if not self._prefixes:
            return [[b""]]
        ways = (
            [self._prefixes.get("/".join(url.split("/")[-depth:]), b"/") for url in urls]
            for depth in self._depths
        )
        return [way for way in ways if set(way) != {b"/"}]

    def among(self, keys: Keys, prefixes: list[list[bytes]], allowed: Mask) -> Mask:
        """Which of the `allowed` keys are in the list. Several threads may call it at once."""
        found = np.zeros(len(keys), bool)
        for way in prefixes:
            named = np.char.add(np.array(way), keys) if self._prefixes else keys
            first = hashes(named, 1)
            rows = np.flatnonzero(allowed)
            at = self._starts[(first[rows] >> self._shift).view(np.int64)]
            while len(rows):
                own, there = first[rows], self._first[at]
                is_left = (there <= own) & (at < len(self._second))
                if len(alike := np.flatnonzero(is_left & (there == own))):
                    same = alike[self._second[at[alike]] == hashes(named[rows[alike]], 2)]
                    found[rows[same]] = self._is_met[at[same]] = True
                    is_left[same] = False
                rows, at = rows[is_left], at[is_left] + 1
        return found

    def missing(self, most: int) -> tuple[int, int, list[str]]:
        """How many keys have not been met, of how many, and the first of them, safe to show."""
        places = np.sort(self._places[~self._is_met])
        shown = []
        for place in places[:most].tolist():
            run, row = divmod(place, RUN_SAMPLES)
            one = KeyList((self._wanted.runs[run].split(b"\0")[row],), self._wanted.shards)
            (key,) = one
            shown.append(repr(key if isinstance(key, str) else (redacted(key[0]), key[1])))
        return len(places), len(self._places), shown


def _slices(given: Any) -> Iterator[list[Any]]:
    """Python's values, of a run of keys at a time."""
    if hasattr(given, "columns"):
        yield from _rows(given)
        return
    if hasattr(given, "to_pylist") or (isinstance(given, np.ndarray) and given.ndim):
        for at in range(0, len(given), RUN_SAMPLES):
            some = given[at : at + RUN_SAMPLES]
            yield some.tolist() if isinstance(some, np.ndarray) else some.to_pylist()
        return
    try:
        items = iter(given.tolist() if hasattr(given, "tolist") else given)
    except TypeError:
        raise TypeError(f"select takes a list of keys, not a {type(given).__name__}.") from None
    while some := list(itertools.islice(items, RUN_SAMPLES)):
        yield some


def _rows(table: Any) -> Iterator[list[Any]]:
    """The same of a table of Arrow, pandas or Polars, with a column of keys after any of shards."""
    names = list(getattr(table, "column_names", table.columns))
    if len(names) not in (1, 2):
        raise TypeError(
            f"select takes a table of keys, or of shards and keys, and this has {len(names)} "
            'columns. Pass just those, as in table["key"].'
        )
    for columns in zip(*(_slices(table[name]) for name in names), strict=True):
        yield list(zip(*columns, strict=True)) if len(names) == 2 else columns[0]


def _key(key: object) -> bytes:
    if isinstance(key, str):
        return key.encode(errors="surrogateescape")
    if isinstance(key, bytes):
        return key
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        return b"%d" % int(key)
    raise TypeError(f"{_KINDS}. {reprlib.repr(key)} is none of these.")


def _paired(pair: Sequence[Any], shards: dict[str, int]) -> bytes:
    if len(pair) != 2 or not isinstance(pair[0], str | PathLike) or not pair[0]:
        raise TypeError(f"{_KINDS}, such as ('train-0007.tar', 'n0144/17').")
    return b"%d/" % shards.setdefault(_shard(pair[0]), len(shards)) + _key(pair[1])


def _shard(name: str | PathLike[str]) -> str:
    """The end of a shard's URL, which `./` and `../` are no part of."""
    text = fspath(name)
    return re.sub(r"^(\.\.?/)+", "", text) if text.startswith(".") else text
