"""The ways of naming many files at once. No I/O."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

from braceexpand import braceexpand

from .naming import commands
from .redaction import has_query, masked, mistaken_for_path, redacted

Urls = str | os.PathLike[str] | Iterable["Urls"]

WEB = ("http", "https")

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_IPV6 = r"\[[0-9A-Fa-f:.]+(?:%\w+)?\]"
_AUTHORITY = re.compile(rf"(?:[^/?#]*@)?(?:{_IPV6}|[\w.-]+)(?::\d{{1,5}})?(?:[/?#]|$)")
_SEPARATOR = re.compile(f"{_IPV6}|::")
_START = re.compile(rf"{_SCHEME.pattern}|pipe:|\.{{0,2}}/|~")
_RANGE = re.compile(r"((?:\w+://)?+[^{}\\%]*/[^{}\\%/]*)\{([0-9]+)\.\.([0-9]+)\}([^{}\\%/]*)")
_WILDCARD = re.compile(r"\*\*/|\*\*|\*|\?|\[!?\]?[^\]/]*\]")


def scheme(url: str) -> str:
    """A URL's scheme in lower case, or the empty string for a path."""
    if url.startswith("pipe:"):
        return "pipe"
    match = _SCHEME.match(url)
    return match[1].lower() if match else ""


def expand(urls: Urls) -> Iterator[str]:
    """Opens lists, `::`, `${NAME}` and braces, and makes paths absolute. Globs stay."""
    if isinstance(urls, os.PathLike):
        # A Path may come from a listing, so no part of it may pass for a command or a URL.
        require_path(os.fspath(urls))
        path = os.path.abspath(os.path.expanduser(urls))
        yield from _braces(re.sub(r"\$\{(\w+)\}", _variable, path))
    elif isinstance(urls, str):
        for part in _split(urls):
            pattern = re.sub(r"\$\{(\w+)\}", _variable, part)
            yield from _counted(pattern) or map(normalised, _braces(pattern))
    elif isinstance(urls, set | frozenset):
        # A set's own order differs from one process to the next.
        yield from sorted(expand(list(urls)))
    elif isinstance(urls, Iterable) and not isinstance(urls, bytes):
        for item in urls:
            yield from expand(item)
    else:
        raise TypeError(f"Expected a path, a URL or a list of them, not {type(urls).__name__}.")


def normalised(url: str) -> str:
    kind = scheme(url)
    if not url:
        raise ValueError("A path or URL is empty.")
    if not kind:
        require_path(url)
        return os.path.abspath(os.path.expanduser(url))
    if kind == "pipe":
        if not url.removeprefix("pipe:").strip():
            raise ValueError("pipe: must be followed by a command.")
        return url
    rest = url[len(kind) + len("://") :]
    if kind == "file":
        return os.path.abspath(unquote(re.sub("^localhost/", "/", rest)))
    url, host = f"{kind}://{rest}", rest.partition("/")[0]
    if kind == "s3" and "@" in host:
        raise ValueError(f"{redacted(url)} cannot hold credentials: use the AWS variables.")
    if kind == "s3" and not host:
        raise ValueError(f"{url} names no bucket.")
    if kind in WEB and not _AUTHORITY.match(rest):
        # A password with a stray slash would pass for a host and a path, so nothing is quoted.
        raise ValueError(
            f"An {kind}:// URL has no valid host and port. Percent-encode any password in it."
        )
    return url


def require_path(path: str) -> None:
    """Refuses a path that looks like a link with a secret, since errors show a path whole."""
    if (shown := mistaken_for_path(path)) and not os.path.lexists(path):
        raise ValueError(
            f"{shown!r} looks like a URL or a command, but would be read as a path. Give it as a "
            "str that begins with its scheme, with no space or quote before it."
        )


def decoded(url: str) -> str:
    """`url` with a web URL's names unquoted, as a file system has them."""
    return unquote(url, errors="surrogateescape") if scheme(url) in WEB else url


def names(url: str) -> list[str]:
    """What a list of files may call this one, likeliest first. Not to be shown."""
    shown = redacted(url)
    if scheme(url) != "pipe":
        return [decoded(shown), shown]
    words = [re.sub(r"^[\w-]+=", "", word) for word in commands.words(url.removeprefix("pipe:"))]
    named = [name for word in words if scheme(word) != "pipe" for name in names(word)]
    return [masked(url), *named, shown]


def sibling(url: str, name: str) -> str | None:
    """`name`, which may have slashes, in the folder of `url`.

    None for a command, and for a link with a query, which is good for one file only.
    """
    kind = scheme(url)
    if not kind:
        return os.path.join(os.path.dirname(url), name)
    if kind == "pipe" or has_query(url):
        return None
    head, _, rest = url.partition("://")
    if kind in WEB:
        rest, name = rest.partition("#")[0], quote(name, safe="/%")
    return f"{head}://{rest.rpartition('/')[0] if '/' in rest else rest}/{name}"


def _split(urls: str) -> list[str]:
    """Cuts at `::`, but for one in an IPv6 address, or in the midst of a command or a query."""
    parts, start = [], 0
    for match in _SEPARATOR.finditer(urls):
        if match[0] == "::":
            part = urls[start : match.start()]
            is_open = scheme(part) == "pipe" or has_query(part)
            if not is_open or _START.match(urls, match.end()):
                parts.append(part)
                start = match.end()
    return [*parts, urls[start:]]


def _variable(match: re.Match[str]) -> str:
    name = f"WDS_{match[1]}"
    if name not in os.environ:
        raise ValueError(f"{match[0]} stands for the variable {name}, which is not set.")
    return os.environ[name]


def _counted(pattern: str) -> list[str] | None:
    """Expands the usual pattern quickly: one range, in the file's name. None for any other."""
    match = _RANGE.fullmatch(pattern)
    if not match or len(match[2]) != len(match[3]) or os.path.lexists(pattern):
        return None
    head, first, last, tail = match.groups()
    # Other digits in a file's name change nothing in how its URL is normalised.
    if first > last or not (sample := normalised(head + first + tail)).endswith(first + tail):
        return None
    head, width = sample.removesuffix(first + tail), len(first)
    return [head + str(number).zfill(width) + tail for number in range(int(first), int(last) + 1)]


def _braces(pattern: str) -> Iterable[str]:
    if "{" not in pattern or (not scheme(pattern) and os.path.lexists(pattern)):
        return [pattern]
    try:
        return list(braceexpand(pattern))
    except ValueError:
        pass  # its text is the pattern, secrets and all
    if not scheme(pattern):
        require_path(pattern)
    raise ValueError(f"The braces in {redacted(pattern)} are unbalanced.")


def is_literal(url: str) -> bool:
    """Whether it is no glob. Looking for single characters first is many times faster."""
    return not (("*" in url or "?" in url or "[" in url) and _WILDCARD.search(url))


class Glob:
    """`*`, `?` and `[a-z]` within one folder, and `**` across folders."""

    def __init__(self, pattern: str) -> None:
        first = _WILDCARD.search(pattern)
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
