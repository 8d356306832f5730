"""The ways of naming many files at once. No I/O."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from braceexpand import UnbalancedBracesError, braceexpand

Urls = str | os.PathLike[str] | Iterable["Urls"]

SCHEMES = ("s3",)

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_WILDCARD = re.compile(r"\*\*/|\*\*|\*|\?|\[!?\]?[^\]/]*\]")


def scheme(url: str) -> str:
    """The empty string for a path."""
    match = _SCHEME.match(url)
    return match[1].lower() if match else ""


def expand(urls: Urls) -> Iterator[str]:
    """Opens lists, `::`, `${NAME}` and braces, and makes paths absolute. Globs stay."""
    if isinstance(urls, os.PathLike):
        urls = os.fspath(urls)
    if isinstance(urls, str):
        for part in urls.split("::"):
            yield from map(normalised, _braces(re.sub(r"\$\{(\w+)\}", _variable, part)))
    elif isinstance(urls, set | frozenset):
        # A set's own order differs from one process to the next.
        yield from sorted(expand(list(urls)))
    elif isinstance(urls, Iterable) and not isinstance(urls, bytes):
        for item in urls:
            yield from expand(item)
    else:
        raise TypeError(f"Expected a path, a URL or a list of them, not {urls!r}.")


def normalised(url: str) -> str:
    kind = scheme(url)
    if not url:
        raise ValueError("A path or URL is empty.")
    if not kind:
        return os.path.abspath(os.path.expanduser(url))
    rest = url[len(kind) + len("://") :]
    if kind == "file":
        return os.path.abspath(unquote(re.sub("^localhost/", "/", rest)))
    if kind not in SCHEMES:
        raise ValueError(f"{kind}:// URLs are not supported. Use paths, file:// or s3://.")
    if not rest.partition("/")[0]:
        raise ValueError(f"{url} names no bucket.")
    return f"{kind}://{rest}"


def _variable(match: re.Match[str]) -> str:
    name = f"WDS_{match[1]}"
    if name not in os.environ:
        raise ValueError(f"{match[0]} stands for the variable {name}, which is not set.")
    return os.environ[name]


def _braces(pattern: str) -> Iterable[str]:
    if "{" not in pattern or (not scheme(pattern) and os.path.lexists(pattern)):
        return [pattern]
    try:
        return list(braceexpand(pattern))
    except UnbalancedBracesError:
        raise ValueError(f"The braces in {pattern.partition('?')[0]} are unbalanced.") from None


class Glob:
    """`*`, `?` and `[a-z]` within one folder, and `**` across folders."""

    def __init__(self, pattern: str) -> None:
        first = _WILDCARD.search(pattern)
        self.is_literal = first is None
        self.prefix = pattern[: first.start()] if first else pattern
        rest = pattern[len(self.prefix) :]
        self.deep = "/" in rest or "**" in rest
        self._pattern = pattern

    def select(self, urls: Iterable[str]) -> set[str]:
        literals = _WILDCARD.split(self._pattern)
        wildcards = [*map(_translated, _WILDCARD.findall(self._pattern)), ""]
        regex = "".join(re.escape(a) + b for a, b in zip(literals, wildcards, strict=True))
        try:
            return set(filter(re.compile(regex, re.DOTALL).fullmatch, urls))
        except re.error as error:
            raise ValueError(f"{self._pattern} is not a valid glob: {error.msg}.") from None


def _translated(wildcard: str) -> str:
    fixed = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    if wildcard in fixed:
        return fixed[wildcard]
    negated = wildcard.startswith("[!")
    members = "-".join(map(re.escape, wildcard[1 + negated : -1].split("-")))
    return f"[^/{members}]" if negated else f"[{members}]"
