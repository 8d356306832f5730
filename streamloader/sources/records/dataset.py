"""TFRecord files, as a dataset."""

from dataclasses import dataclass, field

from streamloader.sources.source import Context, Dataset, Leaf, Source
from streamloader.storage.urls import Urls, expand


@dataclass(frozen=True, eq=False)
class Records(Leaf):
    # A URL may be signed, so none is shown.
    urls: tuple[str, ...] = field(repr=False)
    index: tuple[str, ...] | None = field(repr=False)

    async def _open(self, context: Context) -> Source:
        from .catalog import open_records

        return await open_records(self.urls, self.index, context)


def records(*urls: Urls, index: Urls | None = None) -> Dataset:
    """TFRecord files of `tf.train.Example`s. A sample's members are its features, by name.

    Args:
        urls: Paths and URLs, or lists of them. Each may hold braces, `::` or a glob, or name a
            folder or a prefix of `.tfrecord` files.
        index: DALI's `.idx` files, one for each file and in the same order. By default they are
            looked for beside remote files, and files without one are scanned once.
    """
    expanded = tuple(expand(urls))
    if not expanded:
        raise ValueError("records needs at least one path or URL, and the list is empty.")
    where = None if index is None else tuple(expand(index))
    if where == ():
        raise ValueError("index is an empty list.")
    return Records(expanded, where)
