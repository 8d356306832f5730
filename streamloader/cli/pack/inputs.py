"""Finds the files that `pack` is given: those of a folder or prefix, or those of a list."""

import contextlib
import json
import os
from collections import Counter
from dataclasses import dataclass, field

from streamloader.formats import label_list
from streamloader.formats.typed_text import lines_of, text_of
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import on_thread
from streamloader.sources.files import listing as labelled_files
from streamloader.sources.shards import finding
from streamloader.storage.errors import MissingError
from streamloader.storage.files import File, read_all
from streamloader.storage.stores import Stores
from streamloader.storage.urls import normalised, redacted, scheme


@dataclass
class Inputs:
    files: dict[str, File]  # by name, relative to their common folder
    folders: set[str] = field(default_factory=set)  # directly in it
    labelled: list[tuple[str, int]] = field(default_factory=list)  # a list's lines
    repeated: list[str] = field(default_factory=list)  # in a list


async def find(stores: Stores, source: str, destination: str) -> Inputs:
    is_folder = source.endswith("/") or os.path.isdir(source)
    if not is_folder and (file := await stores.open_if_there(source)):
        return await _listed(stores, file)
    root, store = source.rstrip("/") + "/", await stores.store(source)
    if root == destination:
        raise ValueError("The shards need a folder other than the one that is being packed.")
    if scheme(root):
        files = {file.url[len(redacted(root)) :]: file for file in await store.under(root, True)}
        folders: set[str] = set()
    else:
        names, folders = await on_thread(_walked, root) if is_folder else ([], set())
        files = {name: store.file(root + name) for name in names}
    if not files:
        raise MissingError(f"{redacted(source)} is neither a list nor a folder with files.")
    if destination.startswith(root):  # what an earlier run wrote is no input, and no class
        inner = destination[len(root) :]
        files = {name: file for name, file in files.items() if not name.startswith(inner)}
        folders.discard(inner.partition("/")[0])
    return Inputs(files, folders | _top_folders(files))


async def classes(stores: Stores, url: str) -> list[str]:
    """Those of a classes.json, in the order of their numbers."""
    file = await stores.open(url)
    content = await read_all(file)
    with contextlib.suppress(ValueError, RecursionError):
        names = json.loads(text_of(content))
        are_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if are_names and 0 < len(names) == len(set(names)):
            return list(names)
    raise DataError(f'{file.url} must be a JSON list of distinct names, like ["cat", "dog"].')


def _walked(root: str) -> tuple[list[str], set[str]]:
    listing = list(labelled_files.walk(root, ".", frozenset()))
    names = [f"{folder}/{name}".removeprefix("./") for folder, some in listing for name in some]
    return names, {folder.split("/")[1] for folder, _ in listing if "/" in folder}


def _top_folders(files: dict[str, File]) -> set[str]:
    return {name.partition("/")[0] for name in files if "/" in name}


async def _listed(stores: Stores, file: File) -> Inputs:
    """Every line has a label, as `sl.files` reads them, or none has."""
    content = await read_all(file)
    lines: list[tuple[int, str, int | None]] = []
    try:
        lines += label_list.parse(content)
    except label_list.BadList as error:
        if any(map(_has_label, (line for _, line in lines_of(content)))):
            raise DataError(f"{file.url}, {error}.") from None
        lines += [(n, _unquoted(line), None) for n, line in lines_of(content) if line[:2] != "# "]
        if blank := next((n for n, name, _ in lines if name.endswith((",", ";"))), None):
            raise DataError(f"{file.url}, line {blank}: the label is empty. Fill it in.") from None
    if not lines or any("\0" in name for _, name, _ in lines):
        raise DataError(f"{file.url} must list files, one on each line, with labels or without.")

    urls = [
        normalised(finding.resolved(stores, file, number, name.replace("\\", "/")))
        for number, name, _ in lines
    ]
    by_url = {url: (await stores.store(url)).file(url) for url in urls}
    names = _names(by_url)
    files = {names[url]: found for url, found in by_url.items()}
    try:
        await stores.describe(list(files.values()))
    except MissingError as error:
        raise MissingError(f"{file.url} lists a file that cannot be had: {error}") from None
    pairs = zip(urls, lines, strict=True)
    labelled = [(names[url], label) for url, (_, _, label) in pairs if label is not None]
    repeated = [names[url] for url, count in Counter(urls).items() if count > 1]
    return Inputs(files, _top_folders(files), labelled, repeated)


def _names(files: dict[str, File]) -> dict[str, str]:
    paths = {url: file.url.split("://")[-1] for url, file in files.items()}
    root = os.path.commonprefix(list(paths.values())).rpartition("/")[0]  # noqa: RUF071
    names = {url: path[len(root) :].lstrip("/") for url, path in paths.items()}
    owners: dict[str, str] = {}
    for url, name in names.items():
        if owners.setdefault(name, url) != url:
            raise DataError(
                f"Two links to {files[url].url} differ in their queries. Download them."
            )
    return names


def _has_label(line: str) -> bool:
    with contextlib.suppress(label_list.BadList):
        return any(label_list.parse(line.encode(errors="surrogateescape")))
    return False


def _unquoted(line: str) -> str:
    return line[1:-1].replace('""', '"') if line[:1] == line[-1:] == '"' else line
