"""A dataset's URLs, both as they were given and as the files that they stood for then."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

from streamloader.runtime.printable import printable
from streamloader.storage.naming.braces import escaped
from streamloader.storage.naming.variables import substituted
from streamloader.storage.redaction import redacted
from streamloader.storage.urls import Urls, expand, expand_each, located, scheme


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
        for item, found in expand_each(urls):
            expanded += found
            counts.append(len(found))
            if isinstance(item, os.PathLike):
                item = os.fspath(item)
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
        if len(urls) == 1 and "${" not in text and _gives(escaped(urls[0]), urls):
            return
        if all(map(scheme, urls)):
            yield text
        yield "::".join(map(self._absolute, text.split("::")))
        if text.startswith("${") and "::" not in text:
            yield text  # its variable is not relative, or the last form would have served

    def _absolute(self, text: str) -> str:
        if scheme(text):
            return text
        return os.path.join(escaped(self.folder), os.path.expanduser(text).removeprefix("./"))


class GivenLocation(GivenUrls):
    """An argument that names one file or folder, in which braces and `::` mean nothing."""

    @classmethod
    def at(cls, given: str | os.PathLike[str]) -> "GivenLocation":
        return cls((located(given),), (os.fspath(given),), (1,), "", is_single=True)

    @property
    def url(self) -> str:
        return self.expanded[0]

    def patterns(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Its text if that has a variable and means the same in any folder, and else its URL."""
        (text,) = self.given
        with contextlib.suppress(ValueError):
            opened = substituted(text)
            is_absolute = scheme(opened) not in ("", "file") or opened.startswith(("/", "~"))
            if opened != text and is_absolute and located(text) == self.url:
                return iter([(text, self.expanded)])
        return iter([(self.url, self.expanded)])


def _literal(url: str) -> str:
    """A pattern that stands for `url` alone, whatever braces its name holds."""
    for pattern in (escaped(url), url):
        if _gives(pattern, (url,)):
            return pattern
    shown = printable(redacted(url))
    raise ValueError(f"{shown} would be read back as a pattern. Name its folder instead.")


def _gives(pattern: str, urls: tuple[str, ...]) -> bool:
    with contextlib.suppress(ValueError):
        return tuple(expand(pattern)) == urls
    return False
