"""Files of numbers, as a dataset."""

from dataclasses import dataclass, field
from typing import Any

from streamloader.runtime import arguments
from streamloader.runtime.arguments import numeric_dtype
from streamloader.sources.dataset import Dataset, Leaf
from streamloader.sources.given_urls import GivenUrls
from streamloader.sources.source import Context, Source
from streamloader.storage.urls import Urls


@dataclass(frozen=True, eq=False)
class Arrays(Leaf):
    """What `arrays` makes."""

    urls: GivenUrls = field(repr=False)
    rows: bool
    window: int | None
    stride: int | None
    dtype: str | None
    offset: int | None

    async def _open(self, context: Context) -> Source:
        from .catalog import Cut, open_arrays

        cut = Cut(self.rows, self.window, self.stride, self.dtype, self.offset)
        return await open_arrays(self.urls.expanded, cut, context)


def arrays(
    *urls: Urls,
    rows: bool = False,
    window: int | None = None,
    stride: int | None = None,
    dtype: Any = None,
    offset: int | None = None,
) -> Dataset:
    """`.npy` files, by default one sample each. A sample's only member is `npy`: see `Array`.

    It reads npy versions 1 to 3 with any numeric type, byte order and memory order. Rows of a file
    in Fortran order are slow, since each column takes a read. A file may have at most 1,048,576
    rows that hold nothing. With `dtype`, a folder stands for its `.bin` files too, and a raw file
    that is plainly something else, such as text, is a `DataError` unless `offset` is given.

    Args:
        urls: Paths and URLs, or lists of them. Each may hold braces, `::` or a glob, or name a
            folder or a prefix.
        rows: Makes a sample of each entry along a file's first axis.
        window: Makes a sample of each run of this many tokens in 1-D files. No run spans two
            files, and the tokens after a file's last whole run are left out.
        stride: From the start of one run to that of the next. Defaults to `window`.
        dtype: With `window`, the type of the tokens in raw files, which have no npy header.
        offset: With `dtype`, the bytes before the first token of each raw file. By default a
            header of llm.c or Lit-GPT is recognised, and other files have none.
    """
    given = GivenUrls.of(urls, "arrays needs at least one path or URL, and the list is empty.")
    arguments.choice("rows", rows, (False, True))
    if offset is not None:
        offset = arguments.integer("offset", offset, 0, 2**40)
        if dtype is None:
            raise ValueError("offset is where raw tokens start, so it goes with their dtype=.")
    if window is None:
        if stride is not None or dtype is not None:
            raise ValueError("stride and dtype go with window=. To cast, use sl.Array(dtype=).")
        return Arrays(given, rows, None, None, None, None)
    if rows:
        raise ValueError("rows and window are two ways to cut a file: pass one of them.")
    window = arguments.integer("window", window, 1, 2**40)
    stride = window if stride is None else arguments.integer("stride", stride, 1, 2**40)
    stored = None if dtype is None else numeric_dtype(dtype).str
    return Arrays(given, False, window, stride, stored, offset)
