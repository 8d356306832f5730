"""Finds the samples of `arrays`: whole files, rows, or windows of tokens."""

import asyncio
import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamloader.formats import npy, tokens
from streamloader.formats.archives.tar import MAX_SAMPLE_BYTES
from streamloader.order.hashing import Ints
from streamloader.reading.fetch import Located
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import map_limited
from streamloader.samples.projection import Projection
from streamloader.samples.table import MISSING, Detail, Samples, Selector
from streamloader.sources import whole_files
from streamloader.sources.catalog import catalog_source
from streamloader.sources.damage import ShardDamage, judge
from streamloader.sources.files.catalog import ONLY_NPY, FileCatalog
from streamloader.sources.files.file_table import FileTable
from streamloader.sources.key_runs import KeyRun, numbered_runs
from streamloader.sources.source import Context, Source
from streamloader.storage.errors import MissingError
from streamloader.storage.files import File, read
from streamloader.storage.stores import Stores

from .transposed import Transposed

log = logging.getLogger("streamloader")

_FIRST_READ = 512
_MAX_EMPTY_ROWS = 2**20  # in one file, since no bytes bear them out


class Cut(NamedTuple):
    """How files are cut into samples: the options of `sl.arrays`."""

    rows: bool
    window: int | None
    stride: int | None
    dtype: str | None
    offset: int | None


async def open_arrays(urls: Sequence[str], cut: Cut, context: Context) -> Source:
    """Opens the data of `sl.arrays`."""
    stores, projection = context.stores, _ArrayProjection(context.projection)
    files = await _find(urls, cut, stores)
    if not cut.rows and cut.window is None:
        names = [file.given_url for file in files]
        whole = _WholeFiles(await FileTable.open(stores, "", names, files), projection)
        await whole.probe()
        return catalog_source(whole, context, "each sample is a file", scattered=True)

    await whole_files.describe(stores, files)
    layouts, identity = await _survey(cut, files)
    if cut.dtype and cut.offset is None and context.identity not in (None, identity):
        # A run goes on with the windows that it began with, which once took no header into account.
        layouts_then, identity_then = await _survey(cut._replace(offset=0), files)
        if identity_then == context.identity:
            layouts, identity = layouts_then, identity_then
    found = [
        ShardDamage.of_file(file.url, file.size, layout.count, layout.faults)
        for file, layout in zip(files, layouts, strict=True)
    ]
    damage = judge(context, found)
    if idle := [file.url for file in found if not file.samples and not file.faults]:
        log.warning("%d files, such as %s, are too short to hold a sample.", len(idle), idle[0])
    if slow := [file.url for file, layout in zip(files, layouts, strict=True) if layout.by_columns]:
        log.warning(
            "%s is in Fortran order, so each row is spread over all of it. It is much faster "
            "once saved through numpy.ascontiguousarray.",
            slow[0],
        )
    if headed := [f.url for f, at in zip(files, layouts, strict=True) if at.has_header_as_tokens]:
        why = f"of offset={cut.offset}. Leave that out, or in a pipeline of version 1 make it null"
        if cut.offset is None:
            why = "it was when the state was saved. A run that starts anew will pass over it"
        log.warning("%s has a header, which is read as tokens because %s.", headed[0], why)
    stores.choose_access(files)
    transposing = asyncio.Semaphore(whole_files.AT_ONCE)
    readable: list[File] = [
        Transposed(file, layout.by_columns, stores, transposing) if layout.by_columns else file
        for file, layout in zip(files, layouts, strict=True)
    ]
    catalog = _StridedFiles(readable, layouts, projection, identity)
    return catalog_source(catalog, context, "the samples are of one size in each file", damage)


async def _find(urls: Sequence[str], cut: Cut, stores: Stores) -> list[File]:
    try:
        return await stores.find(urls, (".bin", ".npy") if cut.dtype else (".npy",))
    except MissingError:
        if cut.dtype or not cut.window:
            raise
    return await stores.find(urls, (".npy", ".bin"))  # whose headers may state their type


class _ArrayProjection:
    """What the fields want of each array."""

    def __init__(self, projection: Projection) -> None:
        self.selectors: tuple[Selector, ...] = projection.selectors or (("npy",),)
        self.columns = [n for n, selector in enumerate(self.selectors) if "npy" in selector]
        self.regions = projection.regions("npy")

    def part(self, header: npy.Header) -> tuple[int, int, Detail]:
        """The offset and size of what to fetch of an array's items, and a detail that says so."""
        start, stop, trimmed = 0, header.data_size, None
        if self.regions and all(len(region) <= len(header.shape) for region in self.regions):
            spans = [header.part(region)[1:] for region in self.regions]
            spans = [(low, high) for low, high in spans if low < high] or [(0, 0)]
            start = trimmed = min(low for low, _ in spans)
            stop = max(high for _, high in spans)
        heads = {self.selectors[column]: npy.encode(header) for column in self.columns}
        return start, stop - start, Detail(ONLY_NPY.has, heads=heads, trimmed=trimmed)


class _WholeFiles(FileCatalog):
    """The `Catalog` of files that are one sample each."""

    def __init__(self, table: FileTable, projection: _ArrayProjection) -> None:
        super().__init__(table, None, projection.selectors)
        self._projection = projection

    async def locate(self, numbers: Ints) -> Located:
        """Locates files. Where a region is wanted, each one's header tells which bytes that is."""
        located = await super().locate(numbers)
        samples, columns = located.samples, self._projection.columns

        async def trim(row: int) -> None:
            file = located.files[row]
            try:
                header = await _header(file, await read(file, 0, _FIRST_READ))
                header.check(file.size)
                start, size, detail = self._projection.part(header)
                samples.offset[row, columns] = header.size + start
                samples.size[row, columns], samples.detail[row] = size, detail
            except npy.BadArray as error:
                fault = samples.error(row, f"its 'npy' {error}.")
                samples.size[row], samples.detail[row] = MISSING, Detail(fault=fault)

        if self._projection.regions:
            await map_limited(trim, range(len(samples)), whole_files.AT_ONCE)
        return located


@dataclass(frozen=True)
class _Layout:
    """Where a file's samples lie, which is at equal steps."""

    sample: npy.Header
    count: int = 0
    start: int = 0
    step: int = 0
    faults: tuple[str, ...] = ()
    by_columns: npy.Header | None = None  # the file's own, if its rows do not lie in one piece
    is_raw: bool = False  # whether the arguments have a say in `start`
    has_header_as_tokens: bool = False


class _StridedFiles:
    """The `Catalog` of files that are cut into rows or windows."""

    extensions: Sequence[str] = ("npy",)

    def __init__(
        self,
        files: Sequence[File],
        layouts: list[_Layout],
        projection: _ArrayProjection,
        identity: dict[str, Any],
    ) -> None:
        self.files, self._projection, self.identity = files, projection, identity
        self._firsts = np.cumsum([0, *(layout.count for layout in layouts)])
        self.length = int(self._firsts[-1])
        self.size = sum(layout.count * max(layout.sample.data_size, 1) for layout in layouts)
        parts = {
            sample: projection.part(sample) for sample in {layout.sample for layout in layouts}
        }
        self._starts = np.array([layout.start + parts[layout.sample][0] for layout in layouts])
        self._steps = np.array([layout.step for layout in layouts])
        self._sizes = np.array([parts[layout.sample][1] for layout in layouts])
        self._whole_sizes = np.array([layout.sample.data_size for layout in layouts])
        self._details = np.array([parts[layout.sample][2] for layout in layouts], object)
        self._urls = np.array([file.url for file in files], object)
        self._stems = [whole_files.stem(file.url) for file in files]

    async def locate(self, numbers: Ints) -> Located:
        files = np.searchsorted(self._firsts, numbers, side="right") - 1
        within, columns = numbers - self._firsts[files], self._projection.columns
        samples = Samples.blank(self._projection.selectors, len(numbers))
        samples.offset[:, columns] = (self._starts[files] + within * self._steps[files])[:, None]
        samples.size[:, columns] = self._sizes[files, None]
        keys = whole_files.numbered_keys(self._stems, files, within)
        named = replace(samples, key=keys, url=self._urls[files], detail=self._details[files])
        return Located(named, files)

    def key_runs(self) -> Iterable[KeyRun]:
        return numbered_runs(self.files, self._firsts, self._stems)

    async def size_of(self, numbers: Ints) -> int:
        files = np.searchsorted(self._firsts, numbers, side="right") - 1
        return int(self._whole_sizes[files].sum())


async def _survey(cut: Cut, files: Sequence[File]) -> tuple[list[_Layout], dict[str, Any]]:
    """Each file's layout, and the identity of the whole."""
    layouts = await map_limited(lambda file: _read_layout(cut, file), files, whole_files.AT_ONCE)
    facts = [
        (layout.count, layout.step, layout.sample.dtype.str, layout.sample.shape)
        + ((layout.start,) if layout.is_raw and layout.start else ())
        for layout in layouts
    ]
    some = [files[number] for number in whole_files.probed(len(files))]
    content = await whole_files.fingerprint(some, json.dumps(facts).encode())
    samples = sum(layout.count for layout in layouts)
    return layouts, {"files": len(files), "samples": samples, "content": content}


async def _header(file: File, start: bytes | bytearray) -> npy.Header:
    size = npy.header_size(start)
    return npy.parse(start if size <= len(start) else await read(file, 0, size))


async def _read_layout(cut: Cut, file: File) -> _Layout:
    try:
        start = bytes(await read(file, 0, _FIRST_READ))
        is_raw = bool(cut.window) and not start.startswith(npy.MAGIC)
        header = _raw_header(cut, file, start) if is_raw else await _header(file, start)
    except npy.BadArray as error:
        return _Layout(npy.Header(np.dtype(np.uint8), ()), faults=(str(error),))
    shape, dtype, held = header.shape, header.dtype, file.size - header.size
    if cut.dtype is not None and np.dtype(cut.dtype).name != dtype.name:
        raise DataError(
            f"{file.url} holds {dtype.name}, and dtype= says {np.dtype(cut.dtype).name}. "
            "That names the type of raw files. To cast, use sl.Array(dtype=)."
        )
    if not shape or (cut.window and len(shape) > 1):
        need = "window= needs one axis" if cut.window else "rows=True needs an axis"
        raise DataError(f"{file.url} has shape {shape}, and {need}.")
    faults: tuple[str, ...] = ()
    try:
        header.check(file.size)
    except npy.BadArray as error:
        faults = (str(error),)
    if held > header.data_size:
        cure = "Check dtype=, or copy it again" if is_raw else "Save one array to a file"
        faults = (f"has {held - header.data_size:,} bytes after its last item. {cure}",)

    sample = npy.Header(dtype, (cut.window,) if cut.window else shape[1:])
    size, held = sample.data_size, min(held, header.data_size)
    step = cut.stride * dtype.itemsize if cut.stride else size
    count = max((held - size) // step + 1, 0) if step else shape[0]
    if not size and count > _MAX_EMPTY_ROWS:
        problem = f"has {count:,} empty rows, and {_MAX_EMPTY_ROWS:,} is the limit. Save it anew"
        return _Layout(sample, faults=(problem,))
    if count and size > MAX_SAMPLE_BYTES:
        raise DataError(f"{file.url} has samples of {size:,} bytes, over the limit of 4 GiB.")
    if header.fortran and size and sum(side > 1 for side in shape) > 1:
        count = count if held == header.data_size else 0
        return _Layout(replace(sample, fortran=True), count, 0, step, faults, header)
    known = tokens.known_header(start)
    is_inside = known is not None and header.size < known.size
    return _Layout(sample, count, header.size, step, faults, None, is_raw, is_inside)


def _raw_header(cut: Cut, file: File, start: bytes) -> npy.Header:
    if (known := tokens.known_header(start)) and cut.offset in (None, known.size):
        return known
    if cut.dtype is not None:
        return tokens.bare(start, file.size, np.dtype(cut.dtype), cut.offset)
    problem = "is not in npy format. If it is raw tokens, pass their dtype="
    if file.url.lower().endswith(".npy"):  # it may be one damaged file among sound ones
        raise npy.BadArray(problem)
    raise DataError(f"{file.url} {problem}.")
