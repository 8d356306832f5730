"""Opens loose files as a source, from their class folders or from a list."""

import logging
from collections.abc import Sequence

import numpy as np

from streamloader.sources.catalog import catalog_source
from streamloader.sources.source import Context, Source

from . import class_folders
from .catalog import FileCatalog
from .file_list import read_list
from .file_table import FileTable

log = logging.getLogger("streamloader")


async def open_list(url: str, base: str, context: Context) -> Source:
    """The source of the files that a list names. Relative names are beside the URL `base`."""
    stores = context.stores
    entries, origin = await read_list(stores, await stores.open(url), base, needs_labels=True)
    table = await FileTable.open(stores, base, entries.names, (), origin)
    return _source(await _catalog(table, entries.labels or (), context), context)


async def open_folders(
    root: str, extensions: Sequence[str], hidden_folders: bool, context: Context
) -> Source:
    """The source of the files in the class folders of `root`, which ends with a slash."""
    stores, suffixes = context.stores, tuple(f".{extension}" for extension in extensions)

    async def listed(hidden_folders: bool) -> tuple[class_folders.Labelled, FileCatalog]:
        found = await class_folders.find(stores, root, suffixes, hidden_folders)
        table = await FileTable.open(stores, root, found.names, found.files)
        return found, await _catalog(table, found.labels, context)

    found, catalog = await listed(hidden_folders)
    if found.hidden and context.identity not in (None, catalog.identity):
        # A run goes on with the samples and labels that it began with.
        found_then, catalog_then = await listed(hidden_folders=True)
        if catalog_then.identity == context.identity:
            found, catalog = found_then, catalog_then
            log.warning(
                "The state was saved with the hidden folders of %s counted, so they still count. "
                "Pass hidden_folders=True to each sl.files that must give the same labels.",
                found.root,
            )
    found.warn()
    return _source(catalog, context)


async def _catalog(table: FileTable, labels: Sequence[int], context: Context) -> FileCatalog:
    catalog = FileCatalog(table, np.array(labels, np.int64), context.projection.selectors)
    await catalog.probe()
    return catalog


def _source(catalog: FileCatalog, context: Context) -> Source:
    return catalog_source(catalog, context, "each sample is a file", scattered=True)
