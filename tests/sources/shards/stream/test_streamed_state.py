"""A streamed state serves the shards that it was saved from, and no others."""

import gzip
import itertools
import json
import random
from pathlib import Path

import pytest

import streamloader as sl
from rig.reading import labelled, labels, saved, valid_labels
from rig.shards import numbered, tar_bytes
from streamloader.sources.shards.stream import shard_bytes

STORED = Path(__file__).parents[3] / "stored"
FIELDS = {"label": sl.Int("cls"), "blob": sl.Bytes("bin")}
SHARDS, EACH = 3, 40


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(shard_bytes, "BLOCK_BYTES", 5000)


def write(folder, kind, orders):
    """Shards of the numbered samples, whose sizes do not depend on the order."""
    for shard, order in enumerate(orders):
        content = tar_bytes(member for n in order for member in numbered(n))
        packed = gzip.compress(content, 0, mtime=0) if kind == "gzip" else content
        (folder / f"{shard}.tar").write_bytes(packed)
    form = "pipe:cat {}" if kind == "pipe" else "{}"
    return sl.shards([form.format(folder / f"{n}.tar") for n in range(len(orders))], index=False)


def in_order():
    return [list(range(shard * EACH, (shard + 1) * EACH)) for shard in range(SHARDS)]


def stopped(data, batches, **options):
    with labelled(data, **options) as loader:
        return valid_labels(itertools.islice(loader, batches)), saved(loader)


def rest(data, state, **options):
    with labelled(data, **options) as loader:
        loader.load_state_dict(state)
        return valid_labels(loader)


@pytest.mark.parametrize("kind", ["plain", "gzip", "pipe"])
@pytest.mark.parametrize("shuffle", [{}, {"shuffle": True, "shuffle_window": 9}])
def test_samples_that_have_moved_are_refused_or_each_comes_once(
    tmp_path, short_blocks, kind, shuffle
):
    options = shuffle | {"fields": FIELDS, "memory": "13MB" if kind == "pipe" else "1MB"}
    rng, refusals = random.Random(0), 0
    for _ in range(8):
        orders = in_order()
        seen, state = stopped(write(tmp_path, kind, orders), rng.randrange(1, 29), **options)
        order = rng.choice(orders)
        start, stop = sorted(rng.sample(range(EACH + 1), 2))
        order[start:stop] = reversed(order[start:stop])
        try:
            seen += rest(write(tmp_path, kind, orders), state, **options)
        except ValueError as error:
            assert "is not the same" in str(error) or "state was saved from" in str(error)
            refusals += 1
        else:
            assert sorted(seen) == list(range(SHARDS * EACH))
    assert refusals


@pytest.mark.parametrize("kind", ["plain", "gzip", "pipe"])
def test_shards_that_were_written_again_unchanged_are_accepted(tmp_path, short_blocks, kind):
    seen, state = stopped(write(tmp_path, kind, in_order()), 17)
    assert seen + rest(write(tmp_path, kind, in_order()), state) == list(range(SHARDS * EACH))


def test_a_refusal_is_not_skipped(tmp_path, short_blocks):
    orders = in_order()
    _, state = stopped(write(tmp_path, "pipe", orders), 15, on_error="skip")
    orders[1].reverse()
    with pytest.raises(sl.DataError, match="state was saved from"):
        rest(write(tmp_path, "pipe", orders), state, on_error="skip")


@pytest.mark.parametrize(
    ("state", "shards"), [("v1/open-shards.json", "ba"), ("v2/streamed/state.json", "abc")]
)
def test_a_stored_state_with_open_shards_still_means_the_same(state, shards):
    stored = json.loads((STORED / state).read_text())
    paths = [STORED / f"v2/streamed/{name}.tar.gz" for name in shards]
    with labelled(paths, fields=FIELDS, **stored["options"]) as loader:
        loader.load_state_dict(stored["state"])
        assert labels(loader) == stored["batches"]
