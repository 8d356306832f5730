"""TFRecord files, as a dataset."""

from dataclasses import dataclass, field

from streamloader.sources.dataset import Dataset, Leaf
from streamloader.sources.given_urls import GivenUrls
from streamloader.sources.source import Context, Source
from streamloader.storage.urls import Urls


@dataclass(frozen=True, eq=False)
class Records(Leaf):
    """What `records` makes."""

    urls: GivenUrls = field(repr=False)
    index: GivenUrls | None = field(repr=False)

    async def _open(self, context: Context) -> Source:
        from .catalog import open_records

        index = self.index.expanded if self.index else None
        return await open_records(self.urls.expanded, index, context)


def records(*urls: Urls, index: Urls | None = None) -> Dataset:
    """TFRecord files of `tf.train.Example`s. A sample's members are its features, by name.

    Both checksums of every record are verified. A feature of one string serves any field, one int64
    serves `Int`, and a list of numbers serves `Array`. `Auto` gives any feature's whole list.

    gzip and zlib files give the same batches and states as their plain twins, and nothing is
    unpacked to disk. Their index takes up to 3% of the unpacked size. `shuffle="full"` unpacks
    about half a MiB for each record, so prefer `shuffle=True`.

    Args:
        urls: Paths and URLs, or lists of them. Each may hold braces, `::` or a glob, or name a
            folder or a prefix of `.tfrecord` files.
        index: DALI's `.idx` files, one for each file and in the same order. By default they are
            looked for beside remote files, and files without one are scanned once.
    """
    given = GivenUrls.of(urls, "records needs at least one path or URL, and the list is empty.")
    return Records(given, None if index is None else GivenUrls.of(index, "index is an empty list."))
