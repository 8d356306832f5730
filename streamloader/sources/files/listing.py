"""Opens loose files as a source, from their class folders or from a list."""

import array
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import on_thread
from streamloader.sources.catalog import catalog_source
from streamloader.sources.source import Context, Source
from streamloader.storage.errors import MissingError, StorageError
from streamloader.storage.files import File
from streamloader.storage.redaction import redacted
from streamloader.storage.stores import Stores
from streamloader.storage.urls import scheme

from .catalog import FileCatalog
from .file_list import RELATIVE, read_list
from .file_table import FileTable

log = logging.getLogger("streamloader")


@dataclass
class _Labelled:
    """The files of class folders, with their labels."""

    names: list[str] = field(default_factory=list)
    labels: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    files: list[File] = field(default_factory=list)  # if a remote listing gave them


async def open_files(
    root: str | None, file_list: str | None, extensions: Sequence[str], context: Context
) -> Source:
    """The source of the files in `file_list`, or else of those in the class folders of `root`."""
    stores = context.stores
    base = (file_list or "") if root is None else root.rstrip("/") + "/"
    if file_list is None:
        found = await _from_folders(stores, base, tuple(f".{e}" for e in extensions))
        table = await FileTable.open(stores, base, found.names, found.files)
        labels = np.array(found.labels, np.int64)
    else:
        file = await stores.open(file_list)
        entries, origin = await read_list(stores, file, base, needs_labels=True)
        table = await FileTable.open(stores, base, entries.names, (), origin)
        labels = np.array(entries.labels, np.int64)
    catalog = FileCatalog(table, labels, context.projection.selectors)
    await catalog.probe()
    return catalog_source(catalog, context, "each sample is a file", scattered=True)


async def _from_folders(stores: Stores, root: str, suffixes: tuple[str, ...]) -> _Labelled:
    shown = redacted(root)
    if not scheme(root):
        return await on_thread(
            lambda: _labelled(shown, _local_classes(root), suffixes), abandon=True
        )
    listed = await (await stores.store(root)).under(root, True)
    if not listed:
        raise MissingError(f"Nothing is under {shown}. Check the bucket and the prefix.")

    def label() -> _Labelled:
        by_name = {RELATIVE + file.url[len(shown) :]: file for file in listed}
        classes: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for path in by_name:
            folder, _, name = path[len(RELATIVE) :].rpartition("/")
            if folder:
                classes[folder.partition("/")[0]][folder].append(name)
        found = _labelled(shown, ((name, classes[name]) for name in sorted(classes)), suffixes)
        found.files = [by_name[name] for name in found.names]
        return found

    return await on_thread(label, abandon=True)


def _labelled(
    root: str, classes: Iterator[tuple[str, dict[str, list[str]]]], suffixes: tuple[str, ...]
) -> _Labelled:
    """Labels and sorts files as ImageFolder does, given each class in order with its folders."""
    found, empty = _Labelled(), []
    for label, (class_name, folders) in enumerate(classes):
        names = [
            f"{RELATIVE}{folder}/{name}"
            for folder in sorted(folders)
            for name in sorted(folders[folder])
            # Hidden files are the likes of macOS's ._x.jpg.
            if name.lower().endswith(suffixes) and not name.startswith(".")
        ]
        found.names += names
        found.labels.extend([label] * len(names))
        empty += [] if names else [class_name]
    if not found.names:
        raise DataError(
            f"{root} has no class folder with files of type {', '.join(suffixes)}. It should be "
            "like root/cat/1.jpg. For other types pass extensions=, or else file_list=."
        )
    if hidden := [name for name in empty if name.startswith(".")]:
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
        for name in sorted(_listing(root)[0]):
            yield name, dict(walk(root, name, frozenset([os.path.realpath(root)])))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingError(f"{error.filename} is not a folder. Check the path.") from None
    except OSError as error:
        raise StorageError(f"{error.filename} cannot be listed: {error.strerror}.") from None


def walk(root: str, folder: str, ancestors: frozenset[str]) -> Iterator[tuple[str, list[str]]]:
    """Each folder from `folder` down, with its files. Links are followed, but not in circles."""
    real = os.path.realpath(root + folder)
    if real not in ancestors:
        folders, names = _listing(root + folder)
        yield folder, names
        for name in folders:
            yield from walk(root, f"{folder}/{name}", ancestors | {real})


def _listing(path: str) -> tuple[list[str], list[str]]:
    """The names of the folders in `path`, and those of the files."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(path) as entries:
        for entry in entries:
            (folders if entry.is_dir() else files).append(entry.name)
    return folders, files
