"""Sample counts, as OpenCLIP, wids and timm store them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar
from urllib.parse import unquote

from .lists.typed_text import BadText, text_of

T = TypeVar("T")


class BadCounts(Exception):
    """Counts that cannot be read. The message follows their file's name."""


def parse(content: bytes | bytearray) -> list[tuple[str, int]]:
    """Each shard's name and count."""
    try:
        document = json.loads(text_of(content), object_pairs_hook=_without_repeats)
    except BadText as error:
        raise BadCounts(str(error)) from None
    except (ValueError, RecursionError) as error:
        raise BadCounts(f"is not JSON ({error})") from None
    try:
        return checked(_pairs(document))
    except (TypeError, LookupError, AttributeError, ValueError):
        raise BadCounts(
            'is neither {"shard.tar": count, ...}, a wids index nor a timm _info.json'
        ) from None


def checked(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[str, int]]:
    """The pairs as names and counts. Raises for a count that is no whole number."""
    counts = []
    for name, count in pairs:
        number = int(count) if isinstance(count, float) and count.is_integer() else count
        if not str(number).strip().isdecimal() or len(str(number)) > 15:
            raise BadCounts(
                f"gives {str(count)[:40]!r} as the count of {str(name).partition('?')[0]!r}"
            )
        counts.append((str(name).strip(), int(number)))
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
        self._by_base: dict[str, list[tuple[str, T]]] = {}
        for name, value in pairs:
            name = name.partition("?")[0] if "://" in name else name
            if name.lower().startswith(("http://", "https://")):
                name = unquote(name, errors="surrogateescape")
            self._by_base.setdefault(name.rpartition("/")[2], []).append((name, value))

    def get(self, *urls: str) -> T | None:
        """The value for the first of a shard's names that is known."""
        return next((value for value in map(self._get, urls) if value is not None), None)

    def _get(self, url: str) -> T | None:
        """The value of the name whose end shares most with `url`; None if there is no one such."""
        candidates = self._by_base.get(url.rpartition("/")[2], [])
        if len(candidates) <= 1:
            return candidates[0][1] if candidates else None
        parts = url.split("/")[::-1]
        scores = [_shared(parts, name.split("/")[::-1]) for name, _ in candidates]
        best = [value for (_, value), s in zip(candidates, scores, strict=True) if s == max(scores)]
        return best[0] if all(value == best[0] for value in best) else None


def _shared(ours: list[str], theirs: list[str]) -> tuple[int, bool]:
    """How many parts agree, and whether that is all of theirs."""
    pairs = zip(ours, theirs, strict=False)
    count = next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(ours), len(theirs)))
    return count, count == len(theirs)
