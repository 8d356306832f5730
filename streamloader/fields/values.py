"""Decodes the light fields, whose values are Python objects."""

import codecs
import copy
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamloader.formats import npy
from streamloader.formats.typed_text import text_of
from streamloader.samples.table import MISSING, Faults, Samples, Selector

from . import auto
from .field import REQUIRED, Auto, Field, Int, Json, Text, is_heavy, selector, selectors


def _integer(content: bytes) -> int:
    if len(content) < 19 and content.isdigit():
        return int(content)
    if content.startswith(npy.MAGIC):
        array = npy.load(content)
        if array.size != 1 or array.dtype.kind not in "biu":
            raise ValueError(f"it is {array.dtype} of shape {array.shape}; read it with sl.Array")
        value = int(array.item())
    else:
        value = int(text_of(content))
    if not -(2**63) <= value < 2**63:
        raise ValueError("it does not fit 64 bits")
    return value


def _are_plain_integers(contents: list[bytes]) -> bool:
    return all(contents) and b"".join(contents).isdigit() and max(map(len, contents)) < 19


def _text(content: bytes) -> str:
    return content.removeprefix(codecs.BOM_UTF8).decode()


_PARSERS: dict[type[Field], tuple[Callable[[bytes], Any], str]] = {
    Int: (_integer, "an integer"),
    Text: (_text, "UTF-8 text"),
    Json: (json.loads, "JSON"),
}


def missing_rows(name: str, field: Field, samples: Samples) -> tuple[list[int], Faults]:
    """The samples that lack a field's member. Each is a fault unless the field has a default."""
    if samples.complete:
        return [], {}
    sizes = np.maximum.reduce([samples.column(one)[1] for one in selectors(field)])
    rows = np.flatnonzero(sizes == MISSING).tolist()
    faults: Faults = {}
    for row in rows if field.default is REQUIRED else ():
        has = detail.has if (detail := samples.detail[row]) else ""
        problem = f"it has no {field.extension!r} for field {name!r}. {has}"
        faults[row] = samples.error(row, problem.rstrip())
    return rows, faults


def parsed(name: str, field: Field, samples: Samples) -> tuple[list[Any], Faults]:
    """Each sample's value. Images and arrays stay encoded, and are None where they are missing."""
    missing, faults = missing_rows(name, field, samples)
    values: list[Any] = (
        _by_extension(field, samples, faults)
        if isinstance(field, Auto)
        else samples.contents(selector(field))
    )
    if type(field) is Int and not missing and _are_plain_integers(values):
        return list(map(int, values)), faults
    if type(field) in _PARSERS:
        parse, expected = _PARSERS[type(field)]
        absent = set(missing)
        for row, content in enumerate(values):
            try:
                values[row] = parse(content)
            except (ValueError, RecursionError) as error:
                if row not in absent:
                    problem = f"its {field.extension!r} is not {expected}: {str(error)[:120]}."
                    faults[row] = samples.error(row, problem)
    for row in missing:
        values[row] = None if is_heavy(field) else copy.deepcopy(field.default)
    return values, faults


def _by_extension(field: Auto, samples: Samples, faults: Faults) -> list[Any]:
    """Adds to `faults`."""
    values: list[Any] = [None] * len(samples)
    wanted = np.ones(len(samples), bool)
    for extension in selector(field):
        rows = np.flatnonzero(wanted & (samples.column((extension,))[1] != MISSING))
        wanted[rows] = False
        some = samples[rows]
        lists = _lists(some, (extension,))
        for at, (row, content) in enumerate(
            zip(rows.tolist(), some.contents((extension,)), strict=True)
        ):
            try:
                values[row] = lists[at] if at in lists else auto.decode(field, extension, content)
            except ImportError as error:
                error.add_note(f"Decoding {extension!r} needs it: pip install {error.name}")
                raise
            except Exception as error:
                why = f"{type(error).__name__}: {str(error)[:120]}"
                faults[row] = samples.error(row, f"its {extension!r} cannot be decoded ({why}).")
                faults[row].__cause__ = error
    return values


def _lists(samples: Samples, member: Selector) -> dict[int, Any]:
    """By row, the values of a feature that a record has as a list."""
    details = samples.detail.tolist()
    rows = enumerate(details) if any(details) else ()
    return {row: copy.copy(d.lists[member]) for row, d in rows if d and member in (d.lists or ())}


def raw(samples: Samples) -> dict[str, list[bytes | None]]:
    """The members of each extension that any of the samples has; None where one lacks it."""
    columns = {}
    for (extension,) in sorted(samples.selectors):
        sizes = samples.column((extension,))[1]
        missing = [] if samples.complete else np.flatnonzero(sizes == MISSING).tolist()
        if len(missing) < len(samples):
            values: list[Any] = samples.contents((extension,))
            for row in missing:
                values[row] = None
            for row, strings in _lists(samples, (extension,)).items():
                values[row] = strings
            columns[extension] = values
    return columns


def sample_dicts(
    fields: Mapping[str, Field] | None, samples: Samples
) -> tuple[list[dict[str, Any]], Faults]:
    """Each sample as a `Filter` or `Map` sees it."""
    faults = samples.faults()
    details = samples.detail.tolist()
    if any(detail and detail.values is not None for detail in details):
        return [dict(detail.values or {}) for detail in details], faults
    names = zip(samples.keys(), samples.url.tolist(), strict=True)
    dicts: list[dict[str, Any]] = [{"__key__": key, "__url__": url} for key, url in names]
    for extension, contents in raw(samples).items() if fields is None else ():
        for sample, content in zip(dicts, contents, strict=True):
            if content is not None:
                sample[extension] = content
    for name, field in (fields or {}).items():
        values, failed = parsed(name, field, samples)
        faults = failed | faults
        for sample, value in zip(dicts, values, strict=True):
            sample[name] = value
    return dicts, faults
