"""Decodes an `Auto` field's members through webdataset's own table of decoders."""

import contextlib
import gzip
import io
import zipfile
from typing import Any

from streamloader.formats import npy
from streamloader.runtime.arguments import readable_bytes

from .field import PICKLED, Auto

# Named one by one, so that a decoder which a later webdataset adds is not trusted unseen.
_HARMLESS = (
    *("txt", "text", "transcript", "cls", "cls2", "index", "inx", "id", "json", "jsn"),
    *("ten", "tb", "mp", "msg", "npy", "npz", "cbor"),
)


def decode(field: Auto, extension: str, content: bytes) -> Any:
    """Raises whatever the decoder does."""
    # It imports PyTorch, where that is installed.
    from webdataset.autodecode import basichandlers

    limit = int(field.limit)
    *_, kind = parts = extension.split(".")
    if kind == "gz":
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limit + 1)
        _check(len(content), limit)
        kind = parts[-2] if len(parts) > 1 else ""
    if kind == "npz":
        # zipfile gives no more of a file than the directory says.
        _check(sum(f.file_size for f in zipfile.ZipFile(io.BytesIO(content)).infolist()), limit)
    if kind == "npy":
        # numpy's reader parses Python, which on 3.11 can fail when two threads do so at once.
        with contextlib.suppress(npy.BadArray):
            return npy.load(content).copy("K")
    if kind in _HARMLESS or (field.pickle and kind in PICKLED):
        value = basichandlers(kind, content)
        return content if value is None else value
    return content


def _check(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it unpacks to over {readable_bytes(limit)}; raise the field's limit=")
