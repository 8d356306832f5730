"""Numbered documents, whose every token says which it is and where it stands."""

import numpy as np

import streamloader as sl
from rig.shards import write_shards
from rig.writers import npy

FIELDS = {"ids": sl.Array("npy", pad=True), "label": sl.Int("cls")}
UNPADDED = {"ids": sl.Array("npy"), "label": sl.Int("cls")}


def length_of(number):
    return number * 7919 % 23 + 1


def tokens(number):
    return np.arange(length_of(number), dtype=np.int32) + (number + 1) * 100


def members(number, bad=()):
    content = b"no array" if number in bad else npy(tokens(number))
    return [(f"{number:06d}.npy", content), (f"{number:06d}.cls", b"%d" % number)]


def write(folder, counts, bad=(), first=0):
    return write_shards(folder, counts, lambda number: members(number, bad), first)


def loader(data, batching, **options):
    fields = UNPADDED if isinstance(batching, sl.Pack) else FIELDS
    return sl.Loader(data, batching=batching, **{"fields": fields, "device": "cpu"} | options)


def delivered(batches):
    """Every token of the valid rows, sorted."""
    rows = [row for batch in batches for row in np.array(batch["ids"])[batch["__valid__"]]]
    return sorted(token for row in rows for token in row.tolist() if token)


def all_tokens(numbers):
    return sorted(token for number in numbers for token in tokens(number).tolist())
