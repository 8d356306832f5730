"""A kind of source that streamloader lacks: text files whose lines all have one length."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamloader.order.hashing import Ints
from streamloader.reading.fetch import Located
from streamloader.samples.table import Samples, Selector, lacking
from streamloader.sources import whole_files
from streamloader.sources.catalog import catalog_source
from streamloader.sources.damage import ShardDamage, judge
from streamloader.sources.dataset import Dataset, Leaf
from streamloader.sources.given_urls import GivenUrls
from streamloader.sources.key_runs import KeyRun, numbered_runs
from streamloader.sources.source import Context, Source
from streamloader.storage.files import File
from streamloader.storage.urls import Urls


def lines(*urls: Urls, width: int) -> Dataset:
    """A sample for each line of `width` bytes and a line feed. Its only member is `txt`."""
    return Lines(GivenUrls.of(urls, "lines needs a path or URL."), width)


@dataclass(frozen=True, eq=False)
class Lines(Leaf):
    urls: GivenUrls
    width: int

    async def _open(self, context: Context) -> Source:
        files = await context.stores.find(self.urls.expanded, (".txt",))
        await whole_files.describe(context.stores, files)
        damage = judge(context, [self._damage(file) for file in files])
        content = await whole_files.fingerprint(files, b"%d" % self.width)
        context.stores.choose_access(files)
        catalog = _Catalog(files, self.width, context.projection.selectors or (("txt",),), content)
        return catalog_source(catalog, context, "the lines are of one length", damage)

    def _damage(self, file: File) -> ShardDamage:
        count, rest = divmod(file.size, self.width + 1)
        faults = ["ends inside a line. Copy it again"] if rest else []
        return ShardDamage.of_file(file.url, file.size, count, faults)


class _Catalog:
    extensions: Sequence[str] = ("txt",)

    def __init__(
        self, files: Sequence[File], width: int, selectors: tuple[Selector, ...], content: str
    ) -> None:
        self.files, self._width, self._selectors = files, width, selectors
        self._firsts = np.cumsum([0, *(file.size // (width + 1) for file in files)])
        self._urls = np.array([file.url for file in files], object)
        self._stems = [whole_files.stem(file.url) for file in files]
        self.length, self.size = int(self._firsts[-1]), sum(file.size for file in files)
        self.identity = {"samples": self.length, "content": content}

    async def locate(self, numbers: Ints) -> Located:
        files = np.searchsorted(self._firsts, numbers, side="right") - 1
        rows = numbers - self._firsts[files]
        columns = [n for n, selector in enumerate(self._selectors) if "txt" in selector]
        samples = Samples.blank(self._selectors, len(numbers))
        samples.offset[:, columns] = rows[:, None] * (self._width + 1)
        samples.size[:, columns] = self._width
        samples.detail[:] = lacking(self.extensions)
        keys = whole_files.numbered_keys(self._stems, files, rows)
        return Located(replace(samples, key=keys, url=self._urls[files]), files)

    def key_runs(self) -> Iterable[KeyRun]:
        return numbered_runs(self.files, self._firsts, self._stems)
