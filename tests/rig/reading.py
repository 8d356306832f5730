"""Short ways to make a loader over numbered samples, and to see what it gave."""

import json

import streamloader as sl


def labelled(data, **options):
    """A loader whose column `label` is each sample's number."""
    dataset = data if isinstance(data, sl.Dataset) else sl.shards(data)
    defaults = {"fields": {"label": sl.Int("cls")}, "batch_size": 4, "device": "cpu"}
    return sl.Loader(dataset, **defaults | options)


def labels(batches):
    return [batch["label"].tolist() for batch in batches]


def valid_labels(batches):
    return [n for batch in batches for n in batch["label"][batch["__valid__"]].tolist()]


def epoch(data, **options):
    with labelled(data, **options) as loader:
        return list(loader)


def plain(batch):
    """A batch that can be compared with ==."""
    return {name: _plain(column) for name, column in batch.items()}


def saved(loader):
    """Its state, after a trip through a file's text."""
    return json.loads(json.dumps(loader.state_dict()))


def _plain(column):
    if isinstance(column, list):
        return list(map(_plain, column))
    return column.tolist() if hasattr(column, "tolist") else column
