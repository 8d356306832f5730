"""The order, the pixels and the states for a seed never change, since saved states rest on them.

stored/digests.json holds what each part gave when it was new. If a test here fails, mend the code.
"""

import hashlib
import itertools
import json
from pathlib import Path

import pytest

import streamloader as sl
from rig.images.augmenting import OPERATIONS
from rig.kinds import COUNT, KINDS, row
from rig.reading import plain, saved
from rig.shards import encoded, picture, write_shards

PINNED = json.loads((Path(__file__).parent / "stored" / "digests.json").read_text())
STOP = 3  # batches before each resume

ORDERS = {
    "in order": {},
    "shuffled": {"shuffle": True, "shuffle_window": 20, "seed": 7, "last_batch": "pad"},
    "endless": {"shuffle": True, "batches_per_epoch": 9},
    "single": {"shuffle": True, "batch_size": None},
    "filtered": {
        "shuffle": True,
        "batches_per_epoch": 7,
        "stages": [sl.Filter(lambda sample, seed: seed % 3 > 0)],
    },
}
PICTURES = {
    "train": sl.Image("png", size=12, crop="random_resized", flip=0.5, geometry=True),
    "mask": sl.Mask("seg.png", like="train"),
    "random": sl.Image("png", size=(8, 10), crop="random", resize=14, interpolation="bicubic"),
    "center": sl.Image("png", size=9, mean=0.5, std=0.25, dtype="float16", layout="NHWC"),
    "label": sl.Int("cls"),
}


def digest(data, world_size, **options):
    """Of two epochs on every rank, each batch with its state, and a resume in the first epoch."""
    seen = []
    for rank in range(world_size):
        given = {"batch_size": 5, "device": "cpu", "rank": rank, "world_size": world_size} | options
        with sl.Loader(data, **given) as first, sl.Loader(data, **given) as second:
            seen += [_noted(batch, first) for batch in itertools.islice(first, STOP)]
            second.load_state_dict(saved(first))
            seen += [_noted(batch, second) for batch in itertools.chain(second, second)]
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:16]


def _noted(batch, loader):
    state = saved(loader)
    place = [state[name] for name in ("epoch", "batch", "samples", "row", "ended")]
    columns = {name: column for name, column in batch.items() if name not in _PATHS}
    return plain(columns), place, [source["position"] for source in state["sources"]]


_PATHS = ("__url__", "__local_path__")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", KINDS, ids=repr)
def test_every_source_gives_the_pinned_samples(kind, order, tmp_path):
    arrays = [row(number) for number in range(COUNT)]
    data = kind.open(kind.files(tmp_path, arrays), tmp_path, arrays)
    options = {"fields": {"x": sl.Array()}} | ORDERS[order]
    sizes = (1, 3) if kind.sized or "batches_per_epoch" in options else (1,)
    assert [digest(data, size, **options) for size in sizes] == PINNED[f"{kind}, {order}"]


@pytest.mark.parametrize("index", [True, False])
def test_pictures_and_their_stand_ins_have_the_pinned_pixels(index, tmp_path):
    def members(n):
        image = picture(n, 20 + n % 7, 16 + n % 5)
        return [
            (f"{n}.cls", b"bad" if n % 9 == 4 else b"%d" % n),
            (f"{n}.png", encoded(image, "PNG", compress_level=0)),
            (f"{n}.seg.png", encoded(image.getchannel(0), "PNG", compress_level=0)),
        ]

    paths = write_shards(tmp_path, [20, 21], members)
    data = sl.shards(paths, index=index, counts={"shard-0000.tar": 20, "shard-0001.tar": 21})
    options = {"fields": PICTURES, "shuffle": True, "shuffle_window": 16, "on_error": "skip"}
    assert [digest(data, size, **options) for size in (1, 2)] == PINNED[f"pictures, {index=}"]


def test_augmentation_has_the_pinned_pixels(tmp_path):
    def members(n):
        return [(f"{n}.png", encoded(picture(n, 20 + n % 7, 16 + n % 5), "PNG", compress_level=0))]

    fields = {
        str(number): sl.Image("png", size=12, views=2, augment=[operation])
        for number, operation in enumerate(OPERATIONS)
    }
    data = sl.shards(write_shards(tmp_path, [20], members))
    assert digest(data, 1, fields=fields) == PINNED["augmented"]
