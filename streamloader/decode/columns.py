"""Turns a batch's encoded samples into its columns."""

import codecs
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..fields import Field, Image, Int, Json, Text, selector
from ..samples import MISSING, Samples
from .backend import Workbench
from .geometry import field_seeds
from .pillow_pool import ImageColumn


def _integer(content: bytes) -> int:
    value = int(content.removeprefix(codecs.BOM_UTF8))
    if not -(2**63) <= value < 2**63:
        raise ValueError("it does not fit 64 bits")
    return value


_PARSERS: dict[type[Field], tuple[Callable[[bytes], Any], str]] = {
    Int: (_integer, "an integer"),
    Text: (bytes.decode, "UTF-8 text"),
    Json: (json.loads, "JSON"),
}


def decoded(
    bench: Workbench, fields: Mapping[str, Field], samples: Samples, slots: int
) -> dict[str, Any]:
    """A column of `slots` entries for each field. Slots past the last sample repeat it."""
    columns: dict[str, Any] = dict.fromkeys(fields)
    for name, field in fields.items():
        missing = samples.column(selector(field))[1] == MISSING
        if missing.any():
            row = int(missing.argmax())
            problem = f"it has no {field.extension!r} for field {name!r}. {samples.note[row]}"
            raise samples.error(row, problem)
        if not isinstance(field, Image):
            values = _parsed(field, samples, slots)
            is_number = isinstance(field, Int)
            columns[name] = bench.numbers(np.array(values, np.int64)) if is_number else values
    for name, field in fields.items():
        if isinstance(field, Image):
            column = ImageColumn(field, samples, field_seeds(samples.seed, name))
            columns[name] = bench.images(column, slots)
    return columns


def raw(extensions: Sequence[str], samples: Samples, slots: int) -> dict[str, Any]:
    """A column for each of `extensions`, and for any other that a sample has."""
    columns: dict[str, Any] = {extension: [None] * slots for extension in extensions}
    for (extension,) in sorted(samples.selectors):
        missing = samples.column((extension,))[1] == MISSING
        if not missing.all():
            values: list[Any] = samples.contents((extension,))
            for row in np.flatnonzero(missing).tolist():
                values[row] = None
            columns[extension] = _padded(values, slots)
    return columns


def metadata(bench: Workbench, samples: Samples, slots: int, real: int) -> dict[str, Any]:
    return {
        "__key__": _padded(samples.keys(), slots),
        "__url__": _padded(samples.url.tolist(), slots),
        "__valid__": bench.numbers(np.arange(slots) < real),
    }


def _parsed(field: Field, samples: Samples, slots: int) -> list[Any]:
    # Padding comes first, so that no two slots share a mutable JSON value.
    contents = _padded(samples.contents(selector(field)), slots)
    if type(field) not in _PARSERS:
        return contents
    parse, expected = _PARSERS[type(field)]
    values: list[Any] = []
    try:
        for content in contents:
            values.append(parse(content))
    except (ValueError, RecursionError) as error:
        problem = f"its {field.extension!r} is not {expected}: {str(error)[:120]}."
        raise samples.error(len(values), problem) from None
    return values


def _padded(values: list[Any], slots: int) -> list[Any]:
    return values + values[-1:] * (slots - len(values))
