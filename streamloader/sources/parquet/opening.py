"""Opens Parquet files as a source."""

import functools
import hashlib
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from streamloader.formats.parquet.schema import Column, Schema
from streamloader.formats.parquet.summary import Summary
from streamloader.order.blocks import Blocks
from streamloader.runtime.errors import DataError
from streamloader.runtime.quantities import readable_bytes
from streamloader.runtime.tasks import on_thread
from streamloader.samples.selector import column_names
from streamloader.sources import whole_files
from streamloader.sources.classes import note_classes
from streamloader.sources.damage import ShardDamage, judge
from streamloader.sources.indexed import IndexedSource
from streamloader.sources.source import INDEXED, Context, Description, Source
from streamloader.storage.files import File

from . import columns
from .columns import Reading
from .footers import Footers
from .holding import Holding, Wanted, plan_holding
from .layout import SMALL_BYTES, Layout
from .loading import Loading, Table
from .partitions import Partition, partitions
from .parts import PartProducer
from .producer import BlockProducer
from .rows import Rows
from .sortedness import warn_if_sorted

log = logging.getLogger("streamloader")

SUFFIXES = (".parquet", ".parq", ".pq")
_TABLE_LOG = re.compile(r"(?:^|/)(?:(?P<delta>_delta_log/)|metadata/[^/]+\.metadata\.json\Z)")
_OLDEST_PYARROW = 21  # 18 spoils a column that it reads in parts


class _Found(NamedTuple):
    """A file that has rows."""

    file: File
    summary: Summary
    schema: Schema
    partition: Partition


async def open_parquet(urls: Sequence[str], key: str | None, context: Context) -> Source:
    """Opens the data of `sl.parquet`, whose arguments these are."""
    files, footers = await _read(urls, context)
    found = await on_thread(_with_rows, files, footers.summaries)
    selectors = columns.selectors_for(context.projection, {one.schema: 0 for one in found})
    names = [name for selector in selectors for name in column_names(selector)]
    found, damage = _sound(files, footers, found, [*names, *filter(None, [key])], context)
    if key is not None:
        _require_keys(found[0], key)
    files = [one.file for one in found]
    context.stores.choose_access(files)
    reading = functools.cache(lambda schema: Reading.of(schema, selectors, key))
    tables = [Table(one.file, one.summary, one.partition, reading(one.schema)) for one in found]
    for name, alike in columns.misspellings(found[0].schema, tables[0].reading):
        # A field's default would hide it.
        log.warning("%s has no column %r. Did you mean %r?", files[0].url, name, alike)
    if labelled := [column for column in tables[0].reading.columns if column.classes]:
        advice = "If that is not meant, renumber the labels in a Map."
        note_classes(files[0].url, labelled[0].classes or (), context, advice)

    layout = await on_thread(Layout, [one.summary for one in found])
    window = context.window(layout.length, layout.size)
    blocks, wanted = await on_thread(_shuffling, layout, tables, window, footers, context)
    holding = plan_holding(layout, wanted, context)
    if context.shuffle == "full" and holding.overflows and wanted.open_groups is None:
        raise ValueError(
            f'shuffle="full" keeps all {readable_bytes(sum(wanted.decoded))} of these row groups '
            "in memory, and they do not fit. Raise memory, or pass shuffle=True."
        )
    loading = Loading(tables, layout, footers, context.stores, holding)
    mixed = None
    if context.shuffle is True and wanted.open_groups is None:
        own = -(-len(layout.group_file) // context.ranks.world_size)
        mixed = min(layout.groups_mixed(blocks, window), own)
        await warn_if_sorted(loading, mixed, context)
    content = hashlib.sha256("".join(one.summary.digest for one in found).encode()).hexdigest()
    description = Description(
        mode=INDEXED,
        how=_how(holding, mixed, len(layout.group_file)),
        identity={"files": len(files), "samples": layout.length, "content": content[:32]},
        need=holding.need,
        files=files,
        extensions=[name for (name,) in selectors] if context.projection.selectors is None else (),
        length=layout.length,
    )
    rows = Rows(loading, selectors, has_key=key is not None)
    return IndexedSource(
        description,
        (PartProducer if holding.is_in_parts else BlockProducer)(loading, rows),
        context,
        size=layout.size,
        scattered=False,
        damage=damage,
        key_runs=rows.key_runs,
        blocks=blocks,
    )


async def class_names(urls: Sequence[str], name: str, context: Context) -> list[str]:
    """The names of a ClassLabel column's classes."""
    files, footers = await _read(urls, context)
    found = await on_thread(_with_rows, files, footers.summaries)
    found, _ = _sound(files, footers, found, [name], context)
    column = _column(found[0], name)
    for schema in {one.schema: 0 for one in found}:
        if (own := schema.column(name)) and own.classes is not None:
            return list(own.classes)
    raise DataError(
        f"{found[0].file.url} names no classes for column {name!r}, which is {column.type}. Only "
        "a ClassLabel of Hugging Face's datasets has them."
    )


async def _read(urls: Sequence[str], context: Context) -> tuple[list[File], Footers]:
    if int(pa.__version__.partition(".")[0]) < _OLDEST_PYARROW:
        raise ImportError(
            f"sl.parquet needs pyarrow {_OLDEST_PYARROW} or later, and this is {pa.__version__}: "
            'pip install "streamloader[parquet]"'
        )
    files = await context.stores.find(urls, SUFFIXES, _refuse_logged_table)
    await whole_files.describe(context.stores, files)
    return files, await Footers.read(files, context.stores, context.shows_progress)


def _refuse_logged_table(folder: str, paths: list[str]) -> None:
    if found := next(filter(None, map(_TABLE_LOG.search, paths)), None):
        raise ValueError(
            f"{folder} holds a table of {'Delta Lake' if found['delta'] else 'Iceberg'}, whose "
            "files can have old copies of rows that were changed or deleted. Pass the list "
            "of its live files, or a glob if it has never been changed."
        )


def _with_rows(files: Sequence[File], summaries: Sequence[Summary]) -> list[_Found]:
    types, values = partitions([file.url for file in files])
    schema = functools.cache(lambda text: Schema(bytes.fromhex(text), types))
    return [
        _Found(file, summary, schema(summary.schema), partition)
        for file, summary, partition in zip(files, summaries, values, strict=True)
        if summary.length
    ]


def _sound(
    files: Sequence[File],
    footers: Footers,
    found: Sequence[_Found],
    names: Sequence[str],
    context: Context,
) -> tuple[list[_Found], list[Exception]]:
    """The files whose named columns can be read, and this rank's share of the others' faults."""
    urls = [one.file.url for one in found]
    unlike = columns.differences([one.schema for one in found], urls, names)
    faults = {one.file: fault for one, fault in zip(found, unlike, strict=True) if fault}
    shards = []
    for file, summary in zip(files, footers.summaries, strict=True):
        fault = summary.fault or faults.get(file)
        rows, own = (0, [fault]) if fault else (summary.length, [])
        shards.append(ShardDamage.of_file(file.url, file.size, rows, own))
    return [one for one in found if one.file not in faults], judge(context, shards)


def _column(found: _Found, name: str) -> Column:
    if (column := found.schema.column(name)) is None:
        raise DataError(f"{found.file.url} has no column {name!r}. {columns.listing(found.schema)}")
    return column


def _require_keys(found: _Found, name: str) -> None:
    column = _column(found, name)
    if column.type not in ("string", "binary", "uuid") and not column.is_integer:
        raise DataError(
            f"{found.file.url} has {column.type} for column {name!r}, and key= takes strings or "
            "integers."
        )


def _shuffling(
    layout: Layout, tables: Sequence[Table], window: int, footers: Footers, context: Context
) -> tuple[Blocks, Wanted]:
    blocks, by_runs = layout.blocks(window, context.window_fraction, footers.most_open)
    bundle, open_groups = blocks.bundle, blocks.most_open
    if context.shuffle is False:
        by_runs, bundle, open_groups = layout.has_runs, 0, 1
    elif context.shuffle == "full":
        open_groups = len(layout.group_file)
        by_runs = by_runs and layout.size > SMALL_BYTES
        bundle = 0 if by_runs else open_groups
    is_in_place = layout.has_runs and all(table.media for table in tables)
    return blocks, Wanted(
        decoded=[table.size(not is_in_place) for table in tables],
        in_place=[table.size(True) - table.size(not is_in_place) for table in tables],
        leaves=[table.leaves(not is_in_place) for table in tables],
        members=len(tables[0].reading.selectors),
        window=window,
        bundle=bundle,
        takes_turns=context.shuffle is True and bool(blocks.part),
        open_groups=open_groups if by_runs else None,
        is_mapped=all(table.file.decision.mapped for table in tables),
        is_remote=any(table.file.remote for table in tables),
    )


def _how(holding: Holding, mixed: int | None, groups: int) -> str:
    how = "Parquet's footers count the rows"
    if holding.runs:
        how += ", with media read in place"
    if mixed and (mixed < groups or holding.is_in_parts):
        how += f", with about {mixed:,} of {groups:,} row groups mixed at a time"
        how += ", each read in parts" if holding.is_in_parts else ""
    if holding.overflows:
        how += ", and row groups in temporary files for lack of memory"
    return how
