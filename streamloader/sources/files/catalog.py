"""Finds samples that are each a whole file."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamloader.formats.archives.tar import MAX_SAMPLE_BYTES
from streamloader.order.hashing import Ints
from streamloader.reading.fetch import Located
from streamloader.samples.table import MISSING, Detail, Samples, Selector, lacking
from streamloader.sources import whole_files
from streamloader.sources.key_runs import KeyRun, Keys, cuts
from streamloader.storage.files import File

from .file_list import RELATIVE
from .file_table import FileTable

LABEL = "cls"
ONLY_NPY = lacking(["npy"])

_MAX_SHARED_DETAILS = 2**15  # labels may all differ


class FileCatalog:
    """A catalog with a sample for each file. Without labels, every file is taken for an array."""

    def __init__(
        self, table: FileTable, labels: Ints | None, selectors: tuple[Selector, ...] | None
    ) -> None:
        self._table, self._labels, self._wanted = table, labels, selectors
        self.files: Sequence[File] = table
        self.length = len(table)
        self.size = 0  # an estimate
        self.extensions: Sequence[str] = ()  # those of the files that were probed
        self.identity: dict[str, Any] = {}
        self._details: dict[tuple[str, int], Detail] = {}

    async def probe(self) -> None:
        """Learns the size, extensions and identity from a few files, since millions take long."""
        some = await self._table.described(whole_files.probed(self.length))
        self.size = max(sum(file.size for file in some) // len(some), 1) * self.length
        found = {self._extension(file.url) for file in some}
        self.extensions = sorted(found if self._labels is None else found | {LABEL})
        facts = b"" if self._labels is None else self._labels.astype("<i8").tobytes()
        self.identity = {
            "files": self.length,
            "content": await whole_files.fingerprint(some, facts),
        }

    async def locate(self, numbers: Ints) -> Located:
        files = await self._table.described(numbers.tolist())
        urls = [file.url for file in files]
        kinds = list(map(self._extension, urls))
        selectors = self._wanted or tuple((name,) for name in sorted({*self.extensions, *kinds}))
        samples = Samples.blank(selectors, len(files))
        samples.url[:] = urls
        samples.key[:] = list(map(self._key, numbers.tolist(), urls))
        sizes, named = np.array([file.size for file in files]), np.array(kinds, object)
        for column, selector in enumerate(selectors):
            for extension in reversed(selector):
                if extension == LABEL and self._labels is not None:
                    samples.size[:, column] = 0
                else:
                    samples.size[named == extension, column] = sizes[named == extension]
        labels = [0] * len(files) if self._labels is None else self._labels[numbers].tolist()
        samples.detail[:] = list(map(self._detail, kinds, labels))
        for row in np.flatnonzero(samples.size.max(axis=1) > MAX_SAMPLE_BYTES).tolist():
            cure = "Pass rows=True or window=." if self._labels is None else "Split the file."
            fault = samples.error(row, f"it is over the limit of 4 GiB for one sample. {cure}")
            samples.detail[row], samples.size[row] = Detail(fault=fault), MISSING
        return Located(samples, np.arange(len(files)), files)

    def key_runs(self) -> Iterable[KeyRun]:
        def urls(numbers: range) -> list[str]:
            return [self._table[number].url for number in numbers]

        def key(number: int) -> bytes:
            is_relative = self._table.name(number).startswith(RELATIVE)
            return self._key(number, "" if is_relative else self._table[number].url)

        async def keys(numbers: range) -> Keys:
            await self._table.learn_spellings(numbers)
            return np.array(list(map(key, numbers)))

        for start, stop in cuts(self.length):
            some = range(start, stop)
            yield KeyRun(start, stop, functools.partial(urls, some), functools.partial(keys, some))

    def _extension(self, url: str) -> str:
        if self._labels is None:
            return "npy"
        _, dot, extension = url.rpartition("/")[2].rpartition(".")
        # A file with no extension, or with the label's, still needs a column of its own.
        return extension.lower() if dot and extension.lower() not in ("", LABEL) else "bin"

    def _key(self, number: int, url: str) -> bytes:
        name = self._table.name(number)
        if not name.startswith(RELATIVE):
            return whole_files.stem(url)
        folder = name[len(RELATIVE) : name.rfind("/") + 1]
        return folder.encode(errors="surrogateescape") + whole_files.stem(name)

    def _detail(self, extension: str, label: int) -> Detail:
        if self._labels is None:
            return ONLY_NPY
        if (detail := self._details.get((extension, label))) is None:
            heads = {
                selector: b"%d" % label
                for selector in self._wanted or [(LABEL,)]
                if next((name for name in selector if name in (LABEL, extension)), "") == LABEL
            }
            detail = Detail(lacking([LABEL, extension]).has, heads=heads)
            if len(self._details) < _MAX_SHARED_DETAILS:
                self._details[extension, label] = detail
        return detail
