"""Makes members of the columns of lines, which lie whole until they leave the shuffle window."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamloader.formats import index, nesting
from streamloader.formats.jsonl.documents import REFUSALS, Document, Parser
from streamloader.order.hashing import Ints
from streamloader.runtime.errors import DataError
from streamloader.runtime.printable import printable
from streamloader.runtime.timer import Timer
from streamloader.samples.copies import copies, map_copies
from streamloader.samples.member_types import INDEX_BYTES, Held, described
from streamloader.samples.projection import Projection
from streamloader.samples.selector import Selector, column_names
from streamloader.samples.table import MISSING, Buffer, Detail, Objects, Samples
from streamloader.sources.index.catalog import MAX_RAW_COLUMNS

LINE: Selector = (index.LINE,)  # the one member of a sample that has not been parsed

_NULL = type(None)
_CONTAINERS = frozenset((list, dict))
_MOST_NAMED = 20
# Lines are parsed in steps, whose values stay in the processor's cache. Between them, other threads
# can have the GIL.
_STEP_BYTES, _STEP_ROWS = 2**19, 512


@dataclass(frozen=True, slots=True, eq=False)
class _AfterBlanks(Detail):
    """The detail of a line whose number is not just that in its key, plus one."""

    blanks: int = 0


def blank_details(blanks: Ints) -> Objects:
    """The details of lines that come after so many blank ones each."""
    counts, which = np.unique(blanks, return_inverse=True)
    details = [_AfterBlanks(blanks=count) if count else None for count in counts.tolist()]
    return np.array(details, object)[which]


@dataclass(slots=True)
class _Column:
    """A column's value in each line, which is None where it is missing, and their types."""

    values: list[Any] = field(default_factory=list)
    kinds: set[type] = field(default_factory=set)

    def extend(self, values: list[Any]) -> None:
        self.values += values
        self.kinds.update(map(type, values))


class Columns:
    """What one dataset's fields read of each line. Its keys may be those in the column `key`."""

    def __init__(self, projection: Projection, key: str | None, timer: Timer | None) -> None:
        self.key, self._timer = key, timer
        self._wanted = tuple(dict.fromkeys(member.selector for member in projection.members))
        self._wants_all = projection.selectors is None
        names = [name for selector in self._wanted for name in column_names(selector)]
        names += [] if key is None else [key]
        self._parser = Parser(None if self._wants_all else names)
        self._key_parser = Parser([key or ""])
        self._seen: set[str] = set()  # all that any line has had
        self._first_has = ""

    def learn(self, first: bytes) -> list[str]:
        """Notes the columns of the data's first line, and gives them."""
        (document,), _ = Parser(None).parse([first])
        if names := sorted(document)[:MAX_RAW_COLUMNS]:
            self._first_has = f" The first line has {', '.join(map(repr, names[:_MOST_NAMED]))}."
        return names

    def parse(self, samples: Samples) -> Samples:
        """The `Parse` of samples whose only member is `LINE`."""
        with self._timer.busy("parse") if self._timer else contextlib.nullcontext():
            return self._parsed(samples)

    def _parsed(self, samples: Samples) -> Samples:
        columns, keys, problems = self._columns(samples)
        # Each member stands for its share of the line, in every count of bytes.
        shares = np.maximum(samples.column(LINE)[1] // max(len(columns), 1), INDEX_BYTES)
        size = np.repeat(shares[:, None], len(columns), axis=1)
        for number, column in enumerate(columns.values()):
            if _NULL in column.kinds:
                size[[value is None for value in column.values], number] = MISSING
            if not column.kinds.isdisjoint(_CONTAINERS):
                problems = _too_deep(column.values) | problems

        count, types = len(samples), self._types(columns, samples)
        indexes = np.zeros(count + int(shares.max(initial=0)) // INDEX_BYTES, np.int64)
        indexes[:count] = rows = np.arange(count)
        buffer, detail = np.empty(count, object), np.empty(count, object)
        buffer.fill(Buffer(indexes.data.cast("B"), indexes.ctypes.data))
        detail.fill(Detail(types=types, line=_LineNumbers(samples, keys)))
        for row in np.flatnonzero((size[:, : len(self._wanted)] == MISSING).any(axis=1)).tolist():
            line = _line_number(samples.key[row], samples.detail[row])
            has = f"Line {line:,} lacks it, or has null.{self._first_has}"
            detail[row] = Detail(has, types=types)
        for row, problem in problems.items():
            detail[row], size[row] = _fault(samples, row, problem), MISSING
        return replace(
            samples,
            selectors=tuple(columns),
            buffer=buffer,
            offset=np.repeat(INDEX_BYTES * rows[:, None], len(columns), axis=1),
            size=size,
            key=keys,
            detail=detail,
        )

    def keys(self, lines: Sequence[bytes], numbered: list[bytes]) -> list[bytes]:
        """The keys in the column `key`. A line that has none keeps its `numbered` one."""
        documents, _ = self._key_parser.parse(lines)
        return self._keys(self._key_parser.column(documents, [self.key or ""]), numbered, {})

    def _columns(self, samples: Samples) -> tuple[dict[Selector, _Column], Objects, dict[int, str]]:
        """The lines' columns and keys, and what is wrong with the bad lines."""
        columns = {selector: _Column() for selector in self._wanted}
        given_keys, problems, done = list[Any](), dict[int, str](), 0
        for documents in self._documents(samples, problems):
            for name in self._names_in(documents, samples) if self._wants_all else ():
                if (name,) not in columns:
                    columns[name,] = _Column([None] * done, {_NULL} if done else set())
            for selector, column in columns.items():
                column.extend(self._parser.column(documents, column_names(selector)))
            if self.key is not None:
                given_keys += self._parser.column(documents, [self.key])
            done += len(documents)
        keys = samples.key
        if self.key is not None:
            keys = np.array(self._keys(given_keys, keys.tolist(), problems), object)
        order = *self._wanted, *sorted(columns.keys() - self._wanted)
        return {selector: columns[selector] for selector in order}, keys, problems

    def _types(self, columns: dict[Selector, _Column], samples: Samples) -> dict[Selector, Held]:
        types, roots, lines = {}, set[str](), list[bytes]()
        for selector, column in columns.items():
            if column.kinds.isdisjoint(_CONTAINERS):
                types[selector] = Held(column.values, is_text=column.kinds == {str})
                continue
            names, lines = column_names(selector), lines or samples.stored(LINE)
            own = {name.partition(".")[0] for name in names}
            ready = dict(enumerate(column.values)) if roots.isdisjoint(own) else {}
            types[selector] = Held(_Unshared(ready, functools.partial(self._again, lines, names)))
            roots |= own
        return types

    def _documents(self, samples: Samples, problems: dict[int, str]) -> Iterator[list[Document]]:
        """Parses the lines from copies, a step at a time, and adds to `problems`."""
        addresses, sizes = samples.addresses(LINE), samples.column(LINE)[1]
        weights = np.maximum(sizes, _STEP_BYTES // _STEP_ROWS)
        cuts = np.flatnonzero(np.diff(weights.cumsum() // _STEP_BYTES)) + 1
        for start, stop in itertools.pairwise([0, *cuts.tolist(), len(samples)]):
            documents: list[Document] = []
            try:
                map_copies(self._parser.decode, addresses[start:stop], sizes[start:stop], documents)
            except REFUSALS:
                first = start + len(documents)
                some, bad = self._parser.parse(copies(addresses[first:stop], sizes[first:stop]))
                documents += some
                problems |= {first + row: problem for row, problem in bad.items()}
            yield documents
        samples.confirm()

    def _keys(
        self, values: list[Any], numbered: list[bytes], problems: dict[int, str]
    ) -> list[bytes]:
        for row, value in enumerate(values):
            if type(value) in (str, int) and "\0" not in (text := str(value)):
                numbered[row] = text.encode(errors="backslashreplace")
            elif value is None:
                why = f"has no {self.key!r}, which key= names.{self._first_has}"
                problems.setdefault(row, why.rstrip("."))
            else:
                problems[row] = f"has {described(value)} as its key. Make it text or an integer"
        return numbered

    def _names_in(self, documents: Sequence[Document], samples: Samples) -> set[str]:
        names = set[str]().union(*documents)
        if len(seen := self._seen | names) > MAX_RAW_COLUMNS:
            raise DataError(
                f"{samples.url[0]} and its fellows have over {MAX_RAW_COLUMNS:,} different "
                "columns, which is too many. Pass fields= to read some of them."
            )
        self._seen = seen
        return names

    def _again(self, lines: Sequence[bytes], names: Sequence[str], row: int) -> Any:
        return self._parser.column(self._parser.parse([lines[row]])[0], names)[0]


class _Unshared:
    """Lists and dicts, which their readers may change. So all but the first get one made anew."""

    def __init__(self, ready: dict[int, Any], again: Callable[[int], Any]) -> None:
        self._ready, self._again = ready, again

    def __getitem__(self, row: int) -> Any:
        value = self._ready.pop(row, None)
        return self._again(row) if value is None else value


def _too_deep(values: list[Any]) -> dict[int, str]:
    """The problem of each value that nests too deep."""

    def is_too_deep(value: Any) -> bool:
        try:
            nesting.check(value)
        except ValueError:
            return True
        return False

    rows = enumerate(values) if is_too_deep(values) else ()
    return {row: f"cannot be read: {nesting.TOO_DEEP}" for row, one in rows if is_too_deep(one)}


class _LineNumbers:
    """Finds the line of one of some samples, for an error. It keeps none of their buffers."""

    def __init__(self, lines: Samples, keys: Objects) -> None:
        self._urls, self._keys = lines.url, keys
        self._numbered, self._details = lines.key, lines.detail

    def __call__(self, url: str, key: bytes) -> int | None:
        rows = np.flatnonzero((self._urls == url) & (self._keys == key))
        numbers = {_line_number(self._numbered[row], self._details[row]) for row in rows}
        return numbers.pop() if len(numbers) == 1 else None


def _line_number(numbered_key: bytes, detail: Detail | None) -> int:
    blanks = detail.blanks if isinstance(detail, _AfterBlanks) else 0
    return int(numbered_key.rpartition(b"/")[2]) + blanks + 1


def _fault(samples: Samples, row: int, problem: str) -> Detail:
    if (detail := samples.detail[row]) and detail.fault:
        return Detail(fault=detail.fault)
    where = f"{printable(samples.url[row])}, line {_line_number(samples.key[row], detail):,}"
    return Detail(fault=DataError(f"{where} {problem}."))
