"""Folds expanded URLs back into brace patterns."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from streamloader.storage.urls import expand, redacted

_NUMBER = re.compile(r"([0-9]+)")
_SHORTEST_RANGE = 3


def folded(urls: Sequence[str]) -> list[str]:
    """Patterns that expand to exactly `urls`."""
    patterns: list[str] = []
    for pattern, run in _runs(urls):
        is_short = len(run) < _SHORTEST_RANGE
        patterns += map(literal, run) if is_short or not _gives(pattern, run) else [pattern]
    return patterns


def literal(url: str) -> str:
    for pattern in (re.sub(r"[\\{}]", r"\\\g<0>", url), url):
        if _gives(pattern, [url]):
            return pattern
    raise ValueError(f"{redacted(url)} would be read back as a pattern. Name its folder instead.")


def _runs(urls: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Runs of URLs in which one number counts up."""
    start = 0
    while start < len(urls):
        parts = _NUMBER.split(urls[start])
        pattern, stop = urls[start], start + 1
        for place in range(1, len(parts), 2):
            head, first, tail = "".join(parts[:place]), parts[place], "".join(parts[place + 1 :])
            while stop < len(urls):
                last = str(int(first) + stop - start).zfill(len(first))
                if urls[stop] != head + last + tail:
                    break
                pattern, stop = f"{head}{{{first}..{last}}}{tail}", stop + 1
            if stop > start + 1:
                break
        yield pattern, urls[start:stop]
        start = stop


def _gives(pattern: str, urls: Sequence[str]) -> bool:
    with contextlib.suppress(ValueError):
        return list(expand(pattern)) == list(urls)
    return False
