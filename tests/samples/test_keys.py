"""Keys travel in columns of a fixed width, which must never cut or blend them."""

import pytest

import streamloader as sl
from rig.reading import epoch
from rig.shards import write_shards

# By shard: equal, unequal, wider, with one far wider still, and not ASCII.
NAMES = (
    lambda n: f"{n:06d}",
    lambda n: f"{n}" + "x" * (n % 9),
    lambda n: f"folder/{n:040d}",
    lambda n: f"{n}" + "y" * (500 if n % 100 == 7 else 0),
    lambda n: f"größe-{n}",
)


def key_of(number):
    return NAMES[number // 300](number)


@pytest.mark.parametrize("shards", [slice(1), slice(3), slice(None)], ids=str)
@pytest.mark.parametrize("shuffle", [False, True, "full"])
def test_each_sample_keeps_its_key(tmp_path, shards, shuffle):
    paths = write_shards(tmp_path, [300] * 5, lambda n: [(f"{key_of(n)}.cls", b"%d" % n)])[shards]
    batches = epoch(sl.shards(paths), batch_size=70, shuffle=shuffle)
    pairs = [p for b in batches for p in zip(b["label"].tolist(), b["__key__"], strict=True)]
    assert sorted(pairs) == [(number, key_of(number)) for number in range(300 * len(paths))]
