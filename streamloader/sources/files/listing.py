"""Lists class folders, or reads a list of labelled files."""

import array
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from streamloader.formats import label_list
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import on_thread
from streamloader.sources.catalog import catalog_source
from streamloader.sources.source import Context, Source
from streamloader.storage.errors import MissingError, StorageError
from streamloader.storage.files import File, read_all
from streamloader.storage.stores import Stores
from streamloader.storage.urls import normalised, redacted, scheme, sibling

from .catalog import FileCatalog
from .dataset import Files
from .file_table import RELATIVE, FileTable

log = logging.getLogger("streamloader")


@dataclass
class _Found:
    names: list[str] = field(default_factory=list)
    labels: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    files: list[File] = field(default_factory=list)  # if a remote listing gave them


async def open_files(spec: Files, context: Context) -> Source:
    stores = context.stores
    base = (spec.file_list or "") if spec.root is None else spec.root.rstrip("/") + "/"
    if spec.file_list is not None:
        file = await stores.open(spec.file_list)
        found = await on_thread(_from_list, file.url, await read_all(file), base)
    else:
        found = await _from_folders(stores, base, tuple(f".{e}" for e in spec.extensions or ()))
    origin = redacted(spec.file_list or "")
    table = await FileTable.open(stores, base, found.names, found.files, origin)
    catalog = FileCatalog(table, np.array(found.labels, np.int64), context.projection.selectors)
    await catalog.probe()
    return catalog_source(catalog, context, "each sample is a file", scattered=True)


def _from_list(url: str, content: bytes, base: str) -> _Found:
    found = _Found()
    beside = None if sibling(base, "x") is None else scheme(base)
    try:
        for number, name, label in label_list.parse(content):
            try:
                found.names.append(_entry(name, beside))
            except ValueError as error:
                raise DataError(f"{url}, line {number}: {error}") from None
            found.labels.append(label)
    except label_list.BadList as error:
        raise DataError(f"{url}, {error}.") from None
    if not found.names:
        raise DataError(f"{url} lists no file. It needs a line like 'cat/1.jpg 0' for each.")
    return found


def _entry(name: str, beside: str | None) -> str:
    """`beside` is the scheme of relative names, if there can be any."""
    kind = scheme(name)
    if kind == "pipe":
        raise ValueError("a pipe: runs a command, which a list may not do. Name a file.")
    is_absolute = kind or name.startswith(("/", "~/"))
    if not name.isascii() and not (kind if is_absolute else beside):
        # The file system's encoding may not be UTF-8.
        name = os.fsdecode(name.encode(errors="surrogateescape"))
    if is_absolute:
        return normalised(name)
    if beside is None:
        raise ValueError(f"{name!r} is relative, and nothing can be beside a link. Pass root=.")
    return RELATIVE + name.replace("\\", "/").removeprefix(RELATIVE)


async def _from_folders(stores: Stores, root: str, suffixes: tuple[str, ...]) -> _Found:
    shown = redacted(root)
    if not scheme(root):
        return await on_thread(lambda: _labelled(shown, _local_classes(root), suffixes))
    listed = await (await stores.store(root)).under(root, True)
    if not listed:
        raise MissingError(f"Nothing is under {shown}. Check the bucket and the prefix.")

    def label() -> _Found:
        by_name = {RELATIVE + file.url[len(shown) :]: file for file in listed}
        classes: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for path in by_name:
            folder, _, name = path[len(RELATIVE) :].rpartition("/")
            if folder:
                classes[folder.partition("/")[0]][folder].append(name)
        found = _labelled(shown, ((name, classes[name]) for name in sorted(classes)), suffixes)
        found.files = [by_name[name] for name in found.names]
        return found

    return await on_thread(label)


def _labelled(
    root: str, classes: Iterator[tuple[str, dict[str, list[str]]]], suffixes: tuple[str, ...]
) -> _Found:
    """Takes each class in order, with the names in each of its folders. Sorts as ImageFolder."""
    found, empty = _Found(), []
    for label, (title, folders) in enumerate(classes):
        names = [
            f"{RELATIVE}{folder}/{name}"
            for folder in sorted(folders)
            for name in sorted(folders[folder])
            # Hidden files are the likes of macOS's ._x.jpg.
            if name.lower().endswith(suffixes) and not name.startswith(".")
        ]
        found.names += names
        found.labels.extend([label] * len(names))
        empty += [] if names else [title]
    if not found.names:
        raise DataError(
            f"{root} has no class folder with files of type {', '.join(suffixes)}. It should be "
            "like root/cat/1.jpg. For other types pass extensions=, or else file_list=."
        )
    if hidden := [title for title in empty if title.startswith(".")]:
        raise DataError(
            f"{root}{hidden[0]} holds no sample, but would count as a class and shift the labels "
            "of the others. Remove it."
        )
    if empty:
        log.warning(
            "%d class folders, such as %s%s, hold no sample. They keep their labels.",
            len(empty),
            root,
            empty[0],
        )
    return found


def _local_classes(root: str) -> Iterator[tuple[str, dict[str, list[str]]]]:
    try:
        for title in sorted(_listing(root)[0]):
            yield title, dict(walk(root, title, frozenset([os.path.realpath(root)])))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingError(f"{error.filename} is not a folder. Check the path.") from None
    except OSError as error:
        raise StorageError(f"{error.filename} cannot be listed: {error.strerror}.") from None


def walk(root: str, folder: str, ancestors: frozenset[str]) -> Iterator[tuple[str, list[str]]]:
    """Follows links, but not in circles."""
    real = os.path.realpath(root + folder)
    if real not in ancestors:
        folders, names = _listing(root + folder)
        yield folder, names
        for name in folders:
            yield from walk(root, f"{folder}/{name}", ancestors | {real})


def _listing(path: str) -> tuple[list[str], list[str]]:
    """Its folders and its files."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(path) as entries:
        for entry in entries:
            (folders if entry.is_dir() else files).append(entry.name)
    return folders, files
