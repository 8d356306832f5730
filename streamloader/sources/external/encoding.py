"""Turns the dicts that a Python source gives into encoded samples."""

import io
import json
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.order.hashing import Hashes
from streamloader.runtime.workers.calls import Raised
from streamloader.samples.projection import Form, Projection
from streamloader.samples.table import Buffer, Detail, Samples, Selector, lacking

_ROW_OVERHEAD = 512  # bytes of Python objects, which are all that a tiny sample costs


@dataclass(frozen=True)
class Encoded:
    """A copy of a sample, so its maker is free to reuse whatever it returned."""

    key: bytes | None
    url: str | None
    spans: dict[str, tuple[int, int]]  # each member's offset and size
    content: NDArray[np.uint8]


def array_extensions(projection: Projection) -> frozenset[str]:
    """The extensions that are read as arrays, and by no field that cannot read npy."""
    arrays, others = projection.read_as(Form.ARRAY), projection.read_as(Form.BYTES, Form.ANY)
    return frozenset().union(*arrays).difference(*others)


def encoded(sample: object, arrays: frozenset[str]) -> Encoded:
    """Encodes a sample. Under the extensions `arrays`, numbers and lists of them become arrays."""
    if not isinstance(sample, Mapping):
        raise TypeError(
            f'A sample must be a dict like {{"cls": 3, "jpg": ...}}, not {type(sample).__name__}.'
        )
    spans: dict[str, tuple[int, int]] = {}
    contents, end = [], 0
    for name, value in sample.items():
        if not isinstance(name, str):
            raise TypeError(f"A sample's keys are extensions, such as 'cls', not {name!r}.")
        if value is None or (name.startswith("__") and name.endswith("__")):
            continue
        extension = name.lstrip(".").lower()
        if extension in spans:
            raise ValueError(f"The sample has {extension!r} twice: extensions ignore case.")
        contents.append(_member(name, value, extension in arrays))
        spans[extension] = end, len(contents[-1])
        end += len(contents[-1])
    key, url = sample.get("__key__"), sample.get("__url__")
    if not isinstance(key, str | numbers.Integral | None) or "\0" in str(key):
        raise TypeError(f"__key__ must be an int, or text without NUL, not {key!r}.")
    return Encoded(
        None if key is None else str(key).encode(errors="surrogateescape"),
        url if isinstance(url, str) else None,
        spans,
        np.frombuffer(b"".join(contents), np.uint8),
    )


def _member(name: str, value: Any, as_array: bool) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    try:
        if as_array and isinstance(value, numbers.Number | np.bool_ | list | tuple):
            value = np.asarray(value)
        if isinstance(value, numbers.Integral | np.bool_):
            return b"%d" % int(value)
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, float | np.floating | dict | list | tuple):
            return json.dumps(value, default=_plain_number).encode()
        if hasattr(value, "__array__"):
            out = io.BytesIO()
            np.save(out, np.asarray(value), allow_pickle=False)
            return out.getvalue()
    except (TypeError, ValueError) as error:
        raise TypeError(f"The sample's {name!r} cannot be encoded: {error}.") from None
    raise TypeError(
        f"The sample's {name!r} is a {type(value).__name__}. Give bytes, a str, a number, an "
        "array, a dict, a list or None, or encode it yourself."
    )


def _plain_number(value: object) -> object:
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def encoding(fn: Callable[[Any], Any], arrays: frozenset[str], info: Any) -> Encoded:
    return encoded(fn(info), arrays)


async def encoding_async(fn: Callable[[Any], Any], arrays: frozenset[str], info: Any) -> Encoded:
    try:
        return encoded(await fn(info), arrays)
    except RuntimeError as error:
        # Python puts this in the place of a StopIteration that leaves a coroutine.
        if str(error) == "coroutine raised StopIteration":
            raise StopAsyncIteration from error
        raise


def is_stop(result: Encoded | Raised) -> bool:
    return isinstance(result, Raised) and isinstance(
        result.error, StopIteration | StopAsyncIteration
    )


def size_of(results: Sequence[Encoded | Raised]) -> int:
    sizes = (len(result.content) for result in results if isinstance(result, Encoded))
    return sum(sizes) + _ROW_OVERHEAD * len(results)


def table(
    name: str,
    selectors: tuple[Selector, ...] | None,
    numbers: Sequence[int],
    seeds: Hashes,
    results: Sequence[Encoded | Raised],
) -> Samples:
    """Results as a table. An error stays in its row, to be raised after the batches before it."""
    found = {e for result in results if isinstance(result, Encoded) for e in result.spans}
    columns = selectors or tuple((extension,) for extension in sorted(found))
    samples = Samples.blank(columns, len(results))
    samples.seed[:] = seeds
    for row, (number, result) in enumerate(zip(numbers, results, strict=True)):
        samples.key[row], samples.url[row] = b"%d" % number, name
        if isinstance(result, Raised):
            samples.buffer[row] = Buffer(memoryview(b""))
            samples.detail[row] = Detail(fault=samples.raised(row, result.error, name))
            continue
        samples.buffer[row] = Buffer(result.content.data)
        if result.key is not None:
            samples.key[row] = result.key
        if result.url is not None:
            samples.url[row] = result.url
        for column, extensions in enumerate(columns):
            if span := next((result.spans[e] for e in extensions if e in result.spans), None):
                samples.offset[row, column], samples.size[row, column] = span
            elif selectors:
                samples.detail[row] = lacking(list(result.spans))
    return samples
