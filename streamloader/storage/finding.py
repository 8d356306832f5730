"""From URLs, folders and globs to the files that they name."""

from collections.abc import Sequence

from streamloader.runtime.tasks import map_limited

from .errors import ForbiddenError, MissingError
from .files import File
from .redaction import has_query, redacted
from .registry import Registry
from .urls import WEB, Glob, is_literal, scheme

_SEARCHES_AT_ONCE = 16


async def find(registry: Registry, urls: Sequence[str], suffixes: tuple[str, ...]) -> list[File]:
    """The files that `urls` name, in their order. It asks a store only where a URL is unclear."""
    named: dict[str, File] = {}
    unsure = []
    for url in dict.fromkeys(urls):
        if _names_one_file(url, kind := scheme(url), suffixes):
            named[url] = (registry.started.get(kind) or await registry.store(url)).file(url)
        else:
            unsure.append(url)
    results = await map_limited(
        lambda url: _search(registry, url, suffixes), unsure, _SEARCHES_AT_ONCE
    )
    found = dict(zip(unsure, results, strict=True))
    return [file for url in urls for file in found.get(url) or (named[url],)]


async def open_file(registry: Registry, url: str) -> File:
    store = await registry.store(url)
    file = store.file(url)
    await store.describe([file])
    return file


async def open_if_there(registry: Registry, url: str) -> File | None:
    try:
        return await open_file(registry, url)
    except (MissingError, ForbiddenError):
        return None


async def _search(registry: Registry, url: str, suffixes: tuple[str, ...]) -> list[File]:
    """Takes `url` for a file, else for a folder, else for a glob."""
    store, shown = await registry.store(url), redacted(url)
    glob = Glob(shown)
    if scheme(url) in WEB:
        return await store.under(url, True)
    if not url.endswith("/") and (file := await open_if_there(registry, url)):
        return [file]
    folder = url.rstrip("/") + "/"
    files = [f for f in await store.under(folder, True) if f.url.lower().endswith(suffixes)]
    start = len(shown.rstrip("/")) + 1
    if not files and not is_literal(shown):
        files = await store.under(Glob(url).prefix, glob.deep)
        matches = glob.select(file.url for file in files)
        files = [file for file in files if file.url in matches]
        start = len(glob.prefix.rpartition("/")[0]) + 1
    # Hidden files are the likes of macOS's ._x.tar, and of downloads in progress.
    files = [file for file in files if "/." not in "/" + file.url[start:]]
    if not files:
        what = f"is not a file, or a folder with {suffixes[0]} files"
        raise MissingError(f"{shown} {what if is_literal(shown) else 'matches no file'}.")
    return sorted(files, key=lambda file: file.url)


def _names_one_file(url: str, kind: str, suffixes: tuple[str, ...]) -> bool:
    shown = redacted(url) if kind else url
    if kind in WEB:
        return has_query(url) or not (shown.endswith("/") or "*" in shown)
    return kind == "pipe" or (is_literal(shown) and shown.lower().endswith(suffixes))
