"""From URLs, folders and globs to the files that they name.

A glob lists only the names that begin as it does. It goes into further folders only if it has `/`
or `**` after a wildcard.
"""

import os
from collections.abc import Callable, Sequence

from streamloader.runtime.tasks import map_limited, on_thread

from .errors import ForbiddenError, MissingError
from .files import File, Store
from .naming import globs
from .naming.hidden import is_hidden
from .redaction import has_query, redacted
from .registry import Registry
from .urls import WEB, scheme

_SEARCHES_AT_ONCE = 16

# Given a folder and the paths of all its files below it. It raises to refuse the folder.
FolderCheck = Callable[[str, list[str]], None]


async def find(
    registry: Registry, urls: Sequence[str], suffixes: tuple[str, ...], check: FolderCheck | None
) -> list[File]:
    """The files that `urls` name, in their order. It asks a store only where a URL is unclear."""
    named: dict[str, File] = {}
    unsure = []
    for url in dict.fromkeys(urls):
        if _names_one_file(url, kind := scheme(url), suffixes):
            named[url] = (registry.started.get(kind) or await registry.store(url)).file(url)
        else:
            unsure.append(url)
    results = await map_limited(
        lambda url: _search(registry, url, suffixes, check), unsure, _SEARCHES_AT_ONCE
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


async def _search(
    registry: Registry, url: str, suffixes: tuple[str, ...], check: FolderCheck | None
) -> list[File]:
    """Takes `url` for a file, else for a folder, else for a glob."""
    store, shown = await registry.store(url), redacted(url)
    if scheme(url) in WEB:
        return await store.under(url, True)
    if not url.endswith("/") and (file := await open_if_there(registry, url)):
        return [file]
    folder = url.rstrip("/") + "/"
    files = await store.under(folder, True)
    if files or globs.is_literal(shown) or await _is_local_folder(folder):
        start = len(shown.rstrip("/")) + 1
        if check:
            check(shown, [file.url[start:] for file in files])
        files = [file for file in files if file.url.lower().endswith(suffixes)]
        problem = f"is not a file, or a folder with {suffixes[0]} files"
    else:
        folder, pattern = await _folder_and_glob(store, url)
        start, matches = len(shown) - len(pattern), globs.compiled(pattern).fullmatch
        files = await store.under(folder + globs.literal_start(pattern), globs.is_deep(pattern))
        files = [file for file in files if matches(file.url, start)]
        problem = "matches no file"
    if not (files := [file for file in files if not is_hidden(file.url[start:])]):
        raise MissingError(f"{shown} {problem}.")
    return sorted(files, key=lambda file: file.url)


async def _folder_and_glob(store: Store, url: str) -> tuple[str, str]:
    """Parts a glob from its folder. One that exists is itself, even if it is named `run[1]`."""
    pattern = shown = redacted(url)
    while True:
        pattern = pattern[globs.literal_start(pattern).rfind("/") + 1 :]
        folder = url[: url.index(pattern, len(shown) - len(pattern))]
        name, slash, rest = pattern.partition("/")
        if not (slash and rest and name.strip("*")):
            return folder, pattern
        inner = f"{folder}{name}/"
        if not (await store.under(inner, True) if scheme(url) else await _is_local_folder(inner)):
            return folder, pattern
        pattern = rest


async def _is_local_folder(url: str) -> bool:
    return not scheme(url) and await on_thread(os.path.isdir, url, abandon=True)


def _names_one_file(url: str, kind: str, suffixes: tuple[str, ...]) -> bool:
    shown = redacted(url) if kind else url
    if kind in WEB:
        return has_query(url) or not (shown.endswith("/") or "*" in shown)
    return kind == "pipe" or (globs.is_literal(shown) and shown.lower().endswith(suffixes))
