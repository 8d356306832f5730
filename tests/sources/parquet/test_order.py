"""Ranks, resume, subsets and mixing, in each way that rows are shuffled."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamloader as sl
from rig.reading import epoch, labelled, labels, saved, valid_labels
from rig.shards import tar_bytes
from rig.tables import blob, media, take_turns, write, write_media
from streamloader.order.blocks import Blocks
from streamloader.order.indexed import Order, Position
from streamloader.sources.choosing.bitmap import Bitmap

FIELDS = {"label": sl.Int("label"), "image": sl.Bytes("image")}
COUNT = 230
WAYS = {
    "all at once": ("snappy", {"shuffle": True}),
    "by row groups": ("snappy", {"shuffle": True, "shuffle_window": 40}),
    "in bundles": ("snappy", {"shuffle": True, "shuffle_window": 40}),
    "in turns": ("snappy", {"shuffle": True, "shuffle_window": 40}),
    "in order, in parts": ("snappy", {"shuffle": False}),
    "by pages": ("in place", {"shuffle": True, "shuffle_window": 40}),
    "in order": ("in place", {"shuffle": False}),
    "full": ("snappy", {"shuffle": "full"}),
}


@pytest.fixture(params=WAYS)
def way(request, tmp_path, monkeypatch):
    monkeypatch.setattr("streamloader.sources.parquet.footers.BLOCK_BYTES", 2**13)
    spare = 450_000 if request.param == "in bundles" else 0
    monkeypatch.setattr("streamloader.sources.parquet.layout.LEAST_SPARE_BYTES", spare)
    layout, options = WAYS[request.param]
    if request.param == "in turns":
        take_turns(monkeypatch)
    write_media(tmp_path, [150, 0, 80], 20 if request.param == "in turns" else 100, layout)
    return sl.parquet(tmp_path), {"fields": FIELDS, "batch_size": 5} | options


def checked(batches):
    batches = list(batches)
    for batch in batches:
        assert batch["image"] == [blob(n, 1000) for n in batch["label"].tolist()]
    return batches


def test_more_ranks_than_row_groups_stay_level_and_resume_on_fewer(way):
    data, options = way
    before, after, counts = [], [], set()
    for rank in range(4):
        with labelled(data, rank=rank, world_size=4, **options) as loader:
            batches = iter(loader)
            before += checked(itertools.islice(batches, 3))
            state = saved(loader)
            rest = checked(batches)
            counts.add((len(loader), 3 + len(rest)))
    assert counts == {(12, 12)}
    with labelled(data, rank=3, world_size=4, **options) as loader:
        loader.load_state_dict(state)
        assert labels(loader) == labels(rest)
    for rank in range(3):
        with labelled(data, rank=rank, world_size=3, **options) as loader:
            loader.load_state_dict(state)
            after += checked(loader)
    assert sorted(valid_labels(before + after)) == list(range(COUNT))


def test_epochs_differ_and_neither_fields_nor_memory_change_them(way):
    data, options = way
    with labelled(data, **options) as loader:
        first, second = labels(checked(loader)), labels(checked(loader))
    assert (first != second) == bool(options["shuffle"])
    assert labels(epoch(data, **options | {"fields": {"label": sl.Int("label")}})) == first
    if options["shuffle"] != "full":
        assert labels(checked(epoch(data, **options, memory=400_000))) == first


def test_open_row_groups_take_short_steps_before_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("streamloader.sources.parquet.layout.LEAST_SPARE_BYTES", 0)
    monkeypatch.setattr("streamloader.sources.parquet.layout.Layout._mixes_better", lambda *_: True)
    monkeypatch.setattr("streamloader.sources.parquet.layout.TURN_FETCH", 0)
    write_media(tmp_path, [300], 30, "snappy", size=50_000)
    options = {"fields": FIELDS, "shuffle": True, "shuffle_window": 100}
    data = sl.parquet(tmp_path)
    assert labels(epoch(data, **options, memory="4MiB")) == labels(epoch(data, **options))
    with pytest.raises(ValueError, match=r"bytes\) for batches of .* for what is open"):
        epoch(data, **options, memory="1MiB")


def test_keys_and_damage_in_turns(tmp_path, monkeypatch):
    take_turns(monkeypatch)
    (path,) = write_media(tmp_path, [200], 20, "no page index")
    length = len(blob(71, 1000)).to_bytes(4, "little")
    path.write_bytes(path.read_bytes().replace(length + b"0000071 ", b"\xff" * 4 + b"0000071 "))
    options = {"fields": FIELDS, "shuffle": True, "shuffle_window": 40, "on_error": "skip"}
    with labelled(sl.parquet(path, key="image.path"), **options) as loader:
        assert "each read in parts" in loader.explain()
        batches = iter(loader)
        first = checked(itertools.islice(batches, 35))
        state, rest = saved(loader), checked(batches)
        loader.load_state_dict(state)
        assert labels(loader) == labels(rest)
    assert all(b["__key__"] == [f"{n}.jpg" for n in b["label"]] for b in first + rest)
    assert {*range(71, 80)} <= {*range(200)} - {*valid_labels(first + rest)} <= {*range(70, 80)}


def test_subsets_and_mixes(way):
    data, options = way
    large, small = data.split([9, 1])
    parts = [valid_labels(checked(epoch(part, **options))) for part in (large, small)]
    assert sorted(parts[0] + parts[1]) == list(range(COUNT)) and len(parts[1]) > 10
    chosen = data.select(["part-2/79", "part-0/0", "part-0/120"])
    assert sorted(valid_labels(epoch(chosen, **options))) == [0, 120, 229]
    mixed = checked(epoch(sl.mix({small: 1, large: 1}), batches_per_epoch=20, **options))
    assert 45 <= sum(n in parts[1] for n in valid_labels(mixed)) <= 55


@pytest.mark.parametrize("layout, window", [("snappy", None), ("snappy", 400), ("in place", 400)])
def test_sorted_rows_mix_as_well_as_tars(tmp_path, monkeypatch, layout, window):
    monkeypatch.setattr("streamloader.sources.parquet.footers.BLOCK_BYTES", 2**13)
    write_media(tmp_path, [2000], 1000, layout)
    members = ((f"{n}.label", b"%d" % n) for n in range(2000))
    (tmp_path / "a.tar").write_bytes(tar_bytes(members))

    def classes(data):
        options = {"batch_size": 32, "shuffle": True, "shuffle_window": window}
        batches = epoch(data, fields={"label": sl.Int("label")}, **options)
        return np.mean([len(set(batch["label"] // 100)) for batch in batches])

    assert classes(sl.parquet(tmp_path)) >= 0.95 * classes(sl.shards(tmp_path)) > 8


@pytest.mark.parametrize("codec", ["snappy", "zstd"])
def test_sorted_row_groups_take_turns_and_so_mix_as_well_as_tars(tmp_path, monkeypatch, codec):
    take_turns(monkeypatch)
    write(tmp_path / "a.parquet", media(range(4000)), row_group_size=100, compression=codec)
    members = ((f"{n}.label", b"%d" % n) for n in range(4000))
    (tmp_path / "a.tar").write_bytes(tar_bytes(members))

    def classes(data, fields):
        batches = epoch(data, fields=fields, batch_size=32, shuffle=True, shuffle_window=200)
        return np.mean([len(set(batch["label"] // 100)) for batch in batches])

    in_tars = classes(sl.shards(tmp_path), {"label": sl.Int("label")})
    assert classes(sl.parquet(tmp_path), FIELDS) >= max(in_tars, 20)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=1, max_size=25),
    st.integers(1, 6),
    st.sampled_from([0, 1, 3, 99]),
    st.sampled_from([0, 0, 1, 4]),
    st.integers(1, 20),
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 9)), max_size=2),
)
def test_any_blocks_give_each_sample_once(sizes, most_open, bundle, part, window, stints):
    lengths, is_first = np.array([(1, 1), *sizes]).T
    bounds = np.append(0, lengths.cumsum())
    blocks = Blocks(bounds, is_first.cumsum(), most_open, bundle, part if bundle else 0)
    order, position, seen = Order(int(lengths.sum()), 999, True, 1, window, blocks), Position(), []
    for world_size, steps in [*stints, (1, 999)]:
        steps = min(steps, (order.samples - len(seen)) // world_size)
        for rank in range(world_size) if steps else ():
            seen += order.for_rank(position, world_size, rank).deliveries(steps).tolist()
        position = order.advance(position, world_size, steps * world_size)
    assert sorted(seen) == list(range(order.samples))


@pytest.mark.parametrize("count", [1, 64, 200])
def test_a_bitmap_counts_what_lies_before(count):
    mask, bitmap = np.arange(count) % 3 != 1, Bitmap(count)
    bitmap.add(0, mask)
    assert bitmap.before(np.arange(count + 1)).tolist() == [0, *mask.cumsum().tolist()]


def test_sorted_row_groups_that_mix_badly_get_advice_that_mends_it(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("streamloader.sources.parquet.layout.LEAST_SPARE_BYTES", 0)
    rows = np.arange(2000)
    monkeypatch.setattr("streamloader.sources.parquet.layout.MOST_IN_TURNS", 1)
    table = {"sorted": rows // 40, "mixed": rows % 50, "id": rows}
    data = sl.parquet(write(tmp_path / "a.parquet", table, row_group_size=40))

    def classes(column, **options):
        caplog.clear()
        options = {"batch_size": 16, "shuffle": True, "shuffle_window": 80} | options
        batches = epoch(data, fields={"label": sl.Int(column)}, **options)
        return np.mean([len(set(batch["label"])) for batch in batches])

    assert classes("mixed") > 8 and not caplog.text
    assert classes("id") > 8 and not caplog.text
    assert classes("sorted") < 4
    assert "sorted by 'sorted'" in caplog.text and "about 3 of 50 classes" in caplog.text
    window = int(re.search(r"shuffle_window=(\d+)", caplog.text)[1])
    assert classes("sorted", shuffle_window=window) > 6 and not caplog.text
    ranks = {"rank": 0, "world_size": 25}
    assert classes("sorted", shuffle_window=None, **ranks) <= 2 and '"full"' in caplog.text
    assert classes("sorted", shuffle="full", shuffle_window=None, **ranks) > 8 and not caplog.text
