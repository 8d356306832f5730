"""The ways of naming many files at once. Its only I/O is to see whether a path exists."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote, unquote

from braceexpand import braceexpand

from streamloader.runtime.printable import printable

from .naming import braces, commands, variables
from .redaction import has_query, masked, mistaken_for_path, redacted

Urls = str | os.PathLike[str] | Iterable["Urls"]

WEB = ("http", "https")

# Of one argument, or one list.
MAX_URLS, MAX_CHARACTERS = 5_000_000, 2**30

_MAX_PATH = 4096
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*(?=://)|(?:pipe|(?i:file))(?=:)")
_IPV6 = r"\[[0-9A-Fa-f:.]+(?:%\w+)?\]"
_AUTHORITY = re.compile(rf"(?:[^/?#]*@)?(?:{_IPV6}|[\w.-]+)(?::\d{{1,5}})?(?:[/?#]|$)")
_SEPARATOR = re.compile(f"{_IPV6}|::")
_START = re.compile(rf"{_SCHEME.pattern}|\.{{0,2}}/|~")
_RELATIVE_SHARD = re.compile(rf"[^\s:&=]*{commands.SHARD.pattern}(?:::|$)")
_RANGE = re.compile(r"((?:\w+://)?+[^{}\\%]*/[^{}\\%/]*)\{([0-9]+)\.\.([0-9]+)\}([^{}\\%/]*)")


class _Pattern(NamedTuple):
    text: str
    size: braces.Size
    has_braces: bool
    is_path: bool  # whatever it looks like


def scheme(url: str) -> str:
    """A URL's scheme in lower case, or the empty string for a path."""
    match = _SCHEME.match(url)
    return match[0].lower() if match else ""


def expand(urls: Urls) -> Iterator[str]:
    """Opens lists, `::`, `${NAME}` and braces, and makes paths absolute. Globs stay."""
    return (url for _, found in expand_each(urls) for url in found)


def expand_each(urls: Urls) -> Iterator[tuple[Urls, list[str]]]:
    """Each text, path or set in `urls`, with what it stands for. All are counted first."""
    items = list(islice(_flattened(urls), MAX_URLS + 1))
    if len(items) > MAX_URLS:
        raise ValueError(f"A list has over {MAX_URLS:,} URLs, which is the limit. Name folders.")
    patterns = list(map(_patterns, items))
    _require_few([pattern for some in patterns for pattern in some])
    for item, some in zip(items, patterns, strict=True):
        found = [url for pattern in some for url in _expanded(pattern)]
        # A set's own order differs from one process to the next.
        yield item, sorted(found) if isinstance(item, set | frozenset) else found


def located(given: str | os.PathLike[str]) -> str:
    """One file or folder, which is no pattern: `${NAME}` is opened, and a path made absolute."""
    text = os.fspath(given)
    if not _exists(text):
        text = variables.substituted(text)
    if isinstance(given, os.PathLike):
        require_path(text)
        return os.path.abspath(os.path.expanduser(text))
    return normalised(*variables.rewritten([text]))


def normalised(url: str) -> str:
    """The one spelling of a URL or path."""
    kind = scheme(url)
    if not url:
        raise ValueError("A path or URL is empty.")
    if url in ("-", "/dev/stdin"):
        raise ValueError(
            "Standard input can be read only once, and a loader reads again for each epoch. Give "
            "the command that writes it instead, as in 'pipe:cat a.tar'."
        )
    if not kind:
        require_path(url)
        return os.path.abspath(os.path.expanduser(url))
    if kind == "pipe":
        if not url.removeprefix("pipe:").strip():
            raise ValueError("pipe: must be followed by a command.")
        return url
    if kind == "file":
        return os.path.abspath(url if os.path.lexists(url) else _path_of(url[len("file:") :]))
    rest = url[len(kind) + len("://") :]
    kind = "gs" if kind == "htgs" else kind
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


def split(urls: str) -> list[str]:
    """Cuts at `::`, but for one in an IPv6 address, or in the midst of a command or a query.

    There it cuts only before a scheme, `pipe:` or a path's start, or between two shards' names.
    """
    parts, start = [], 0
    for match in _SEPARATOR.finditer(urls) if "::" in urls else ():
        if match[0] == "::":
            part, end = urls[start : match.start()], match.end()
            is_open = scheme(part) == "pipe" or has_query(part)
            if (
                not is_open
                or _START.match(urls, end)
                or (_RELATIVE_SHARD.match(urls, end) and commands.SHARD.search(part))
            ):
                parts.append(part)
                start = end
    return [*parts, urls[start:]]


def _flattened(urls: Urls, depth: int = 0) -> Iterator[Urls]:
    if isinstance(urls, str | bytes | set | frozenset) or not isinstance(urls, Iterable):
        yield urls
    elif depth > braces.MAX_DEPTH:
        raise ValueError(f"Lists of URLs are nested over {braces.MAX_DEPTH} deep.")
    else:
        for item in urls:
            yield from _flattened(item, depth + 1)


def _patterns(item: Urls) -> list[_Pattern]:
    if isinstance(item, set | frozenset):
        return [pattern for member in _flattened(list(item)) for pattern in _patterns(member)]
    if not isinstance(item, str | os.PathLike):
        raise TypeError(f"Expected a path, a URL or a list of them, not {type(item).__name__}.")
    text, is_path = os.fspath(item), not isinstance(item, str)
    if ("{" not in text and "::" not in text and "\\" not in text) or _exists(text):
        return [_Pattern(text, braces.Size(1, len(text)), False, is_path)]
    parts = [text] if is_path else split(text)
    return [_pattern(variables.substituted(part), is_path) for part in parts]


def _pattern(text: str, is_path: bool) -> _Pattern:
    is_local = is_path or not scheme(text)
    if ("{" not in text and not (is_local and "\\" in text)) or _exists(text):
        return _Pattern(text, braces.Size(1, len(text)), False, is_path)
    if is_local:
        folder = _existing_folder(text)
        text = braces.escaped(folder) + text[len(folder) :]
    try:
        return _Pattern(text, braces.size_of(text), True, is_path)
    except braces.BadBraces as error:
        problem = str(error)
    raise ValueError(f"The braces in {_shown(text)} {problem}.")


def _exists(text: str) -> bool:
    """Whether text is the very path of something, and therefore no pattern."""
    return not scheme(text) and os.path.lexists(os.path.expanduser(text))


def _existing_folder(pattern: str) -> str:
    """The longest start of a pattern that is a folder with braces in its own path."""
    folder = pattern[:_MAX_PATH]
    while "{" in (folder := folder.rpartition("/")[0]):
        if _exists(folder):
            return folder
    return ""


def _require_few(patterns: list[_Pattern]) -> None:
    if sum(pattern.size.names for pattern in patterns) > MAX_URLS:
        limit = f"{MAX_URLS:,} URLs"
    elif sum(p.size.names * p.size.longest for p in patterns) > MAX_CHARACTERS:
        limit = "1 GiB of URLs"
    else:
        return
    largest = max(patterns, key=lambda pattern: pattern.size)
    others = " and the rest stand" if len(patterns) > 1 else " stands"
    raise ValueError(
        f"{_shown(largest.text)}{others} for over {limit}, which is the limit. Check the numbers "
        "in the braces, or name the folder."
    )


def _shown(pattern: str) -> str:
    if not scheme(pattern):
        require_path(pattern)
    return printable(redacted(pattern)[:200])


def _expanded(pattern: _Pattern) -> list[str]:
    text = pattern.text
    if pattern.is_path:
        # A Path may come from a listing, so no part of it may pass for a command or a URL.
        require_path(text)
        paths = braceexpand(text) if pattern.has_braces else [text]
        return [os.path.abspath(os.path.expanduser(path)) for path in paths]
    if pattern.has_braces and (found := _counted(text)):
        return found
    urls = list(braceexpand(text)) if pattern.has_braces else [text]
    return list(map(normalised, variables.rewritten(urls)))


def _counted(pattern: str) -> list[str] | None:
    """Expands the usual pattern quickly: one range, in the file's name. None for any other."""
    match = _RANGE.fullmatch(pattern)
    if not match or len(match[2]) != len(match[3]) or variables.REWRITE in os.environ:
        return None
    head, first, last, tail = match.groups()
    # Other digits in a file's name change nothing in how its URL is normalised.
    if first > last or not (sample := normalised(head + first + tail)).endswith(first + tail):
        return None
    head, width = sample.removesuffix(first + tail), len(first)
    return [head + str(number).zfill(width) + tail for number in range(int(first), int(last) + 1)]


def _path_of(place: str) -> str:
    """The path in what follows `file:`."""
    if place.startswith("//"):
        host, slash, path = place[2:].partition("/")
        # People also write file://data/a.tar for a relative path.
        is_host = slash and (host == "localhost" or not os.path.isdir(unquote(host)))
        place = slash + path if is_host else place[2:]
    decoded = unquote(place)
    is_bare = decoded != place and os.path.lexists(place) and not os.path.lexists(decoded)
    return place if is_bare else decoded
