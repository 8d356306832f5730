"""gzip and zlib TFRecord files, held against their plain twins."""

import bz2
import gzip
import itertools
import random
import zlib
from pathlib import Path

import pytest

import streamloader as sl
from rig.proxy import Proxy
from rig.reading import epoch, labelled, plain, saved, valid_labels
from rig.writers import example, framed, put
from streamloader.sources.index import index_cache
from streamloader.sources.index.shard_index import ShardIndex
from streamloader.sources.records import compressed_scan, record_index, unpacked

FIELDS = {"label": sl.Int("cls"), "data": sl.Bytes("data")}
STORED = Path(__file__).parents[2] / "stored/compressed"


def text(number):
    """Bytes that compress, and that refer back to those of other records."""
    rng = random.Random(number)
    return b" ".join(b"word%d" % rng.randrange(300) for _ in range(rng.choice([0, 9, 200])))


RECORDS = [framed(example({"cls": [n], "data": [text(n)]})) for n in range(300)]
PLAIN = b"".join(RECORDS)


def small_blocks(content, bits=31, level=6):
    packer = zlib.compressobj(level, wbits=bits, memLevel=1)
    return packer.compress(content) + packer.flush()


def flushed(content):
    packer = zlib.compressobj(wbits=31)
    pieces = (content[at : at + 700] for at in range(0, len(content), 700))
    kinds = itertools.cycle([zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_FULL_FLUSH])
    return b"".join(packer.compress(p) + packer.flush(next(kinds)) for p in pieces) + packer.flush()


def in_members(content, compress=gzip.compress):
    parts = (compress(content[at : at + 1001]) for at in range(0, len(content), 1001))
    return compress(b"") + bytes(5).join(parts) + compress(b"") + bytes(100)


PACKERS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "small blocks": small_blocks,
    "small window": lambda content: small_blocks(content, bits=9),
    "stored": lambda content: small_blocks(content, level=0),
    "flushed": flushed,
    "gzip members": in_members,
    "zlib members": lambda content: in_members(content, zlib.compress),
}


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """So that small files have many restarts, which are thinned, and take many reads."""
    monkeypatch.setattr(compressed_scan, "SPACING", 1000)
    monkeypatch.setattr(compressed_scan, "MAX_RESTARTS", 40)
    monkeypatch.setattr(compressed_scan, "_READ_BYTES", 997)
    monkeypatch.setattr(compressed_scan, "_STEP_BYTES", 509)
    monkeypatch.setattr(unpacked, "_READ_BYTES", 499)


def batches(url, **options):
    with labelled(sl.records(url), fields=FIELDS, batch_size=16, **options) as loader:
        return [(plain(b) | {"__url__": None}, saved(loader)) for b in loader]


@pytest.mark.parametrize("packer", PACKERS)
def test_batches_and_states_are_those_of_the_plain_twin(tmp_path, packer):
    twin = put(tmp_path / "plain/r.tfrecord", PLAIN)
    put(tmp_path / "packed/r.tfrecord.gz", PACKERS[packer](PLAIN))
    for shuffle, world_size in (False, 1), (True, 3), ("full", 5):
        options = {"shuffle": shuffle, "world_size": world_size, "rank": world_size - 1}
        assert batches(tmp_path / "packed", **options) == batches(twin, **options)


def test_a_resumed_rank_fetches_only_its_own_part(bucket):
    url = bucket.put("train-00000", packed := small_blocks(PLAIN))
    expected = batches(url, rank=1, world_size=2)
    with Proxy(bucket.endpoint) as proxy:
        options = {"storage": sl.Storage(endpoint_url=proxy.url), "rank": 1, "world_size": 2}
        with labelled(sl.records(url), batch_size=16, **options) as loader:
            proxy.requests.clear()
            loader.load_state_dict(expected[4][1])
            assert valid_labels(loader) == list(range(230, 300))
        assert 0 < proxy.sent("train-00000") < len(packed) / 3


def test_a_folder_gives_a_file_once_and_a_lookalike_is_not_unpacked(tmp_path):
    paths = put(tmp_path / "a.tfrec", PLAIN), put(tmp_path / "a.tfrec.gz", gzip.compress(PLAIN))
    put(tmp_path / "a.tfrec.zlib", zlib.compress(RECORDS[7]))
    assert valid_labels(epoch(sl.records(tmp_path))) == [*range(300), 7]
    assert valid_labels(epoch(sl.records(paths))) == [*range(300)] * 2
    sizes = (example({"cls": [5], "data": [bytes(n)]}) for n in range(0x8B1F - 60, 0x8B1F))
    lookalike = framed(next(payload for payload in sizes if len(payload) == 0x8B1F))
    assert lookalike.startswith(b"\x1f\x8b")
    assert valid_labels(epoch(sl.records(put(tmp_path / "b.gz", lookalike)))) == [5]


@pytest.mark.parametrize(
    ("content", "message", "left"),
    [
        (gzip.compress(PLAIN)[:-3], "ends inside its gzip data", 300),
        (gzip.compress(PLAIN)[:-8] + bytes(8), "incorrect data check", 300),
        (zlib.compress(PLAIN) + b"more", "has damaged zlib data", 300),
        (gzip.compress(PLAIN[:-1]), "ends inside record 299", 299),
        (gzip.compress(RECORDS[0] + bytes(99)), "damaged length in record 1", 1),
        (gzip.compress(gzip.compress(PLAIN)), "not once with gzip or zlib", 0),
        (bz2.compress(PLAIN), "is compressed with bzip2", 0),
        (b"\x1f\x8b", "ends inside its gzip data", 0),
    ],
    ids=range(8),
)
def test_damage_is_named_or_skipped(tmp_path, content, message, left):
    data = sl.records(put(tmp_path / "a", content), put(tmp_path / "b", RECORDS[0]))
    with pytest.raises(sl.DataError, match=message):
        epoch(data)
    with labelled(data, on_error="skip") as loader:
        assert valid_labels(loader) == [*range(left), 0] and loader.stats()["skipped"] == 1


@pytest.mark.parametrize("seed", range(16))
def test_no_flipped_bit_or_cut_gives_a_wrong_record(tmp_path, seed):
    rng, packed = random.Random(seed), bytearray(small_blocks(PLAIN, bits=(31, 15)[seed % 2]))
    at = rng.randrange(len(packed) // 4, len(packed))
    packed[at:] = bytes([packed[at] ^ 16]) + packed[at + 1 :] if seed % 4 < 2 else b""
    data = sl.records(put(tmp_path / "r", packed))
    with pytest.raises(sl.DataError):
        epoch(data)
    with labelled(data, fields=FIELDS, on_error="skip", shuffle=True) as loader:
        rows = [(b, row) for b in loader for row in b["__valid__"].nonzero()[0]]
        got = {int(b["label"][row]): bytes(b["data"][row]) for b, row in rows}
        assert len(got) == len(rows) > 50 and loader.stats()["skipped"]
    assert all(content == text(number) for number, content in got.items())


def test_a_run_outlives_its_cached_restarts(tmp_path, cache_home, monkeypatch):
    monkeypatch.setattr(index_cache, "_KEPT_BYTES", 0)
    loader = labelled(sl.records(put(tmp_path / "r", small_blocks(PLAIN))), shuffle=True)
    assert len(loader) == 75
    (path,) = cache_home.rglob("*.slidx")
    path.write_bytes(path.read_bytes()[:-50] + bytes(50))
    with loader:
        assert sorted(valid_labels(loader)) == list(range(300))


def test_an_index_of_version_3_still_means_the_same(tmp_path, monkeypatch):
    stored = (STORED / "r.slidx").read_bytes()
    summary = ShardIndex(stored, stored, "").summary
    assert summary.version == 3 and len(summary.restarts) > 6

    async def from_sample(file, advance):
        return stored

    path = STORED / "r.tfrecord.gz"
    twin = put(tmp_path / "r.tfrecord", gzip.decompress(path.read_bytes()))
    expected = batches(twin, shuffle="full")
    monkeypatch.setattr(record_index, "scan_records", from_sample)
    assert batches(path, shuffle="full") == expected
