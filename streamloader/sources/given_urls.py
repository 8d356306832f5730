"""A dataset's URLs, both as they were given and as the files that they stood for then."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from streamloader.storage.redaction import redacted
from streamloader.storage.urls import Urls, expand, scheme


@dataclass(frozen=True, repr=False)  # a URL may be signed
class GivenUrls:
    """One argument's URLs. They are expanded at once, so no later chdir or variable moves them."""

    expanded: tuple[str, ...]
    given: tuple[str, ...]  # empty texts for sets, which no pattern stands for
    counts: tuple[int, ...]  # how many of `expanded` each of `given` became
    folder: str  # where relative paths began
    is_single: bool = False  # whether the argument takes one URL, and no list

    @classmethod
    def of(cls, urls: Urls, if_empty: str) -> "GivenUrls":
        """Raises for a bad pattern, and with the message `if_empty` if there is no URL."""
        expanded: list[str] = []
        given, counts, folder = [], [], ""
        for item in _flattened(urls):
            before = len(expanded)
            expanded += expand(item)
            counts.append(len(expanded) - before)
            if isinstance(item, os.PathLike):
                item = os.path.abspath(os.path.expanduser(item))
            given.append(item if isinstance(item, str) else "")
        if not expanded:
            raise ValueError(if_empty)
        with contextlib.suppress(OSError):  # it may be deleted, and then no path was relative
            folder = os.getcwd()
        return cls(tuple(expanded), tuple(given), tuple(counts), folder)

    def patterns(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Each URL as it was given, but with absolute paths, and what it stands for.

        One that would now mean other files, as after a change of its variable, is spelled out.
        """
        stop = 0
        for text, count in zip(self.given, self.counts, strict=True):
            start, stop = stop, stop + count
            urls = self.expanded[start:stop]
            if pattern := next((p for p in self._forms(text, urls) if _gives(p, urls)), None):
                yield pattern, urls
            else:
                yield from ((_literal(url), (url,)) for url in urls)

    def _forms(self, text: str, urls: tuple[str, ...]) -> Iterator[str]:
        """Ways to write `text` that may hold in any working folder."""
        if len(urls) == 1 and "${" not in text:
            return
        if all(map(scheme, urls)):
            yield text
        yield "::".join(map(self._absolute, text.split("::")))
        if text.startswith("${") and "::" not in text:
            yield text  # its variable is not relative, or the last form would have served

    def _absolute(self, text: str) -> str:
        if scheme(text):
            return text
        return os.path.join(_escaped(self.folder), os.path.expanduser(text).removeprefix("./"))


def _flattened(urls: Urls) -> Iterator[Urls]:
    if isinstance(urls, str | bytes | set | frozenset) or not isinstance(urls, Iterable):
        yield urls
    else:
        for item in urls:
            yield from _flattened(item)


def _escaped(url: str) -> str:
    return re.sub(r"[\\{}]", r"\\\g<0>", url)


def _literal(url: str) -> str:
    """A pattern that stands for `url` alone, whatever braces its name holds."""
    for pattern in (_escaped(url), url):
        if _gives(pattern, (url,)):
            return pattern
    raise ValueError(f"{redacted(url)} would be read back as a pattern. Name its folder instead.")


def _gives(pattern: str, urls: tuple[str, ...]) -> bool:
    with contextlib.suppress(ValueError):
        return tuple(expand(pattern)) == urls
    return False
