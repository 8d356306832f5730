"""Sample counts, as OpenCLIP, wids, timm and img2dataset store them."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar
from urllib.parse import unquote

from .lists.typed_text import BadText, text_of
from .nesting import load_json

T = TypeVar("T")

MAX_COUNT = 10**9  # of one shard, which then takes at least a terabyte
STATS_SUFFIX = "_stats.json"  # img2dataset's, in place of a shard's ".tar"


class BadCounts(Exception):
    """Counts that cannot be read. The message follows their file's name."""


def parse(content: bytes | bytearray, name: str = "") -> list[tuple[str, int]]:
    """Each shard's name and count. img2dataset names the shard only by the file's own `name`."""
    try:
        text = text_of(content)
        document = load_json(text, object_pairs_hook=_without_repeats)
    except BadText as error:
        raise BadCounts(str(error)) from None
    except ValueError as error:
        raise BadCounts(f"is not JSON ({error})") from None
    try:
        if name.endswith(STATS_SUFFIX) and "successes" in document:  # its "count" has failures too
            return checked([(name.removesuffix(STATS_SUFFIX) + ".tar", document["successes"])])
        return checked(_pairs(document))
    except (TypeError, LookupError, AttributeError, ValueError):
        raise BadCounts(
            'is neither {"shard.tar": count, ...}, a wids index, a timm _info.json nor '
            f"img2dataset's {STATS_SUFFIX}"
        ) from None


def checked(
    pairs: Iterable[tuple[Any, Any]], shown: Callable[[str], str] = str
) -> list[tuple[str, int]]:
    """The pairs as names and counts. Raises for a count that is no whole number, or too large."""
    counts = []
    for name, count in pairs:
        number = int(count) if isinstance(count, float) and count.is_integer() else count
        is_whole = (digits := str(number).strip()).isdecimal()
        if not is_whole or len(digits) > 15 or int(digits) > MAX_COUNT:
            raise BadCounts(
                f"gives {str(count)[:40]!r} as the count of {shown(str(name)).partition('?')[0]!r}"
                + (f", over the limit of {MAX_COUNT:,}" if is_whole else "")
            )
        counts.append((str(name).strip(), int(digits)))
    return counts


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise BadCounts(f"gives two values for {name!r}")
    return found


def _pairs(document: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    if "shardlist" in document or "datasets" in document:
        for shard in document.get("shardlist") or ():
            yield shard["url"], shard["nsamples"]
        for dataset in document.get("datasets") or ():
            if "source_url" in dataset:
                raise BadCounts("refers to other wids files: pass the one that lists the shards")
            yield from _pairs(dataset)
    elif isinstance(document.get("splits"), dict):
        for split in document["splits"].values():
            yield from zip(split["filenames"], split["shard_lengths"], strict=True)
    else:
        yield from document.items()


class ByName(Generic[T]):
    """Finds what is known of a shard by the end of its URL, so that data can be moved."""

    def __init__(self, pairs: Sequence[tuple[str, T]]) -> None:
        self._root: _Ending[T] = _Ending([(_path(name), value) for name, value in pairs])

    def get(self, *urls: str) -> T | None:
        """The value for the first of a shard's names that is known."""
        return next((value for value in map(self._get, urls) if value is not None), None)

    def _get(self, url: str) -> T | None:
        """The value of the name whose end shares most with `url`; None if there is no one such."""
        ending = self._root
        for part in reversed(url.split("/")):
            if (longer := ending.longer(part)) is None:
                break
            if len((ending := longer).pairs) == 1:
                break
        return None if ending is self._root else ending.value


def _path(name: str) -> str:
    """A listed name, after a slash, and with no query or escapes."""
    name = name.partition("?")[0] if "://" in name else name
    if name.lower().startswith(("http://", "https://")):
        name = unquote(name, errors="surrogateescape")
    return "/" + name


class _Ending(Generic[T]):
    """The names that end in the same parts: what is left of each, and its value."""

    def __init__(self, pairs: list[tuple[str, T]]) -> None:
        self.pairs = pairs
        self._longer: dict[str, _Ending[T]] | None = None

    def longer(self, part: str) -> "_Ending[T] | None":
        """Those of them that have `part` next."""
        if self._longer is None:
            groups: dict[str, list[tuple[str, T]]] = {}
            for left, value in self.pairs:
                if left:
                    rest, _, last = left.rpartition("/")
                    groups.setdefault(last, []).append((rest, value))
            self._longer = {last: _Ending(pairs) for last, pairs in groups.items()}
        return self._longer.get(part)

    @functools.cached_property
    def value(self) -> T | None:
        """The one value of the names that have no more parts, or else of all."""
        best = [value for left, value in self.pairs if not left] or [v for _, v in self.pairs]
        return best[0] if all(value == best[0] for value in best) else None
