"""Saved states, cached footers and pipelines go on working. The states rest on the order."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import streamloader as sl
from rig.reading import labelled, labels
from streamloader.formats.parquet.summary import Summary
from streamloader.order.indexed import Order, Position, default_window
from streamloader.sources.parquet import footers
from streamloader.sources.parquet.layout import Layout

STORED = Path(__file__).parents[2] / "stored/parquet"
OPTIONS = {"fields": {"label": sl.Int("label")}, "shuffle": True, "rank": 1, "world_size": 2}


@pytest.mark.parametrize("case", json.loads((STORED / "states.json").read_text()))
def test_a_state_goes_on_over_cached_footers(case, tmp_path, monkeypatch):
    cached = Path(shutil.copy(STORED / "a.footers", tmp_path))
    monkeypatch.setattr(footers, "_cache_path", lambda files: cached)
    monkeypatch.delattr(footers, "_fetch_all")
    with labelled(sl.parquet(STORED), shuffle_window=case["window"], **OPTIONS) as loader:
        loader.load_state_dict(case["state"])
        assert labels(loader) == case["rest"]


def test_a_spoilt_cache_is_made_again(cache_home):
    for _ in range(2):
        with labelled(sl.parquet(STORED), **OPTIONS) as loader:
            assert len(loader) == 8
        (cached,) = cache_home.glob("*/footers-v1/*")
        assert cached.stat().st_size > 100
        cached.write_bytes(cached.read_bytes()[:100])


def large(rows, row_bytes, groups, run_rows=0):
    firsts = range(0, rows * groups, run_rows) if run_rows else ()
    runs = [[0, run_rows * row_bytes, first] for first in firsts]
    sizes = [rows * groups * row_bytes, rows * groups * 8]
    each = np.full(groups, rows)
    summary = Summary(rows=each, weights=each, leaf_bytes=np.array(sizes), runs=np.ravel(runs))
    return replace(summary, decoders=np.array([2**16 + row_bytes, 16 * rows]))


@pytest.mark.parametrize(
    "summary, files, expected",
    [
        (large(900, 110_000, 5, run_rows=18), 300, [168688813, 199]),
        (large(900, 110_000, 5), 300, [159840034, 147]),
        (large(1000, 3000, 1000), 40, [5173865775, 64]),
        (large(2**20, 20, 8), 20, [22924712018, 75]),
    ],
    ids=["media", "compressed media", "short row groups", "small rows"],
)
def test_the_order_of_large_data_stays(summary, files, expected):
    """Expected are the sum of one batch, and its classes, of 1,000 that the rows are sorted by."""
    layout = Layout([summary] * files)
    window = default_window(layout.length, layout.size, 1)
    blocks, _ = layout.blocks(window, 1, footers.most_open([summary]))
    order = Order(layout.length, layout.size, True, 7, window, blocks)
    found = order.for_rank(Position(0, ((8, 80_000),)), 8, 3).deliveries(256)
    assert [int(found.sum()), len(np.unique(found * 1000 // layout.length))] == expected


@pytest.mark.parametrize(
    "summary, files, mixed",
    [(large(280_000, 3300, 1), 12, 12), (large(2**23, 100, 1), 4, 1)],
    ids=["about a window each", "far longer than the window"],
)
def test_a_few_huge_row_groups_take_turns_unless_that_mixes_less(summary, files, mixed):
    layout = Layout([replace(summary, decoders=np.array([2**17, 2**21]))] * files)
    window = default_window(layout.length, layout.size, 1)
    blocks, _ = layout.blocks(window, 1, files)
    assert layout.groups_mixed(blocks, window) == mixed


def test_a_pipeline_keeps_names_keys_and_floats():
    fields = {"a": sl.Float("Meta.x", dtype="float32", default=math.nan), "b": sl.Int("label")}
    text = sl.Loader(sl.parquet(STORED, key="image.path"), fields=fields, batch_size=2).to_json()
    assert json.loads(text)["dataset"] == {
        "type": "parquet",
        "urls": [str(STORED)],
        "key": "image.path",
    }
    with sl.Loader.from_json(text, device="cpu") as loader:
        batch = next(iter(loader))
    assert batch["__key__"] == ["0.jpg", "1.jpg"] and batch["b"].tolist() == [0, 1]
    assert batch["a"].dtype == np.float32 and np.isnan(batch["a"]).all()
