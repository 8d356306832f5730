"""Picks members out of samples that were fetched whole, with a column for each extension."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .table import MISSING, Detail, Samples, Selector, lacking


def selected(samples: Samples, selectors: Iterable[Selector]) -> Samples:
    """The same samples, with the columns that a source would have given for `selectors` too."""
    wanted = list(dict.fromkeys(selectors))
    wide = samples.widened(tuple(dict.fromkeys([*samples.selectors, *wanted])))
    details, lacks = samples.detail.copy(), np.zeros(len(samples), bool)
    for selector in wanted:
        offset, size = wide.column(selector)
        for one in [(name,) for name in selector] if selector not in samples.selectors else ():
            if one in samples.selectors:
                rows = (size == MISSING) & (samples.column(one)[1] != MISSING)
                offset[rows], size[rows] = (column[rows] for column in samples.column(one))
                for row in {*samples.heads(one), *samples.lists(one)}:
                    if rows[row]:
                        details[row] = _also_under(details[row], one, selector)
        lacks |= size == MISSING
    for row in np.flatnonzero(lacks).tolist():
        details[row] = replace(details[row] or Detail(), has=listing(samples, row))
    return replace(wide, detail=details)


def listing(samples: Samples, row: int) -> str:
    """A sentence on the members that a sample has."""
    pairs = zip(samples.selectors, samples.size[row].tolist(), strict=True)
    return lacking([name for (name, *more), size in pairs if size != MISSING and not more]).has


def _also_under(detail: Detail, old: Selector, new: Selector) -> Detail:
    heads, lists = dict(detail.heads or {}), dict(detail.lists or {})
    for table in (heads, lists):
        if old in table:
            table[new] = table[old]
    return replace(detail, heads=heads, lists=lists)
