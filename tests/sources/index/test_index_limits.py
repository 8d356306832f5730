"""Indexes, counts and records that state too much are refused quickly and in little memory."""

import gzip
import json
import os
import struct
import zlib

import google_crc32c
import pytest

import streamloader as sl
from rig import child
from rig.indexes import store_index
from rig.reading import epoch
from rig.shards import write_shards
from rig.writers import example, framed, put, sized, tfrecord
from streamloader.formats import index
from streamloader.formats.records import tfrecord as tfrecord_format

CAPPED = """
    import resource, sys
    import streamloader as sl
    size = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (size + 700 * 2**20,) * 2)
    for text in sys.argv[1:]:
        # The limit counts all that is reserved for `memory`, though none of it is used.
        memory = None if "huge" in text else "256MB"
        try:
            with sl.Loader.from_json(text, device="cpu", batch_size=2, memory=memory) as loader:
                print(len(list(loader)), "batches")
        except sl.DataError as error:
            print(error)
"""


def check_capped(cases):
    """Each dataset's error holds the words beside it."""
    said = child.run(CAPPED, *(sl.Loader(data).to_json() for data, _ in cases)).splitlines()
    for (_, words), line in zip(cases, said, strict=True):
        assert words in line


def hollow(path, size=2**33):
    os.truncate(put(path, b""), size)
    return path


def test_what_lies_beside_shards(tmp_path):
    def shard(name):
        return write_shards(tmp_path / name, [3])[0]

    hollow(tmp_path / "a/streamloader-index/manifest.json")
    hollow(tmp_path / "b/sizes.json")
    put(tmp_path / "c/sizes.json", b'{"shard-0000.tar": 100000000000}')
    put(tmp_path / "d/sizes.json", b'{"datasets": [' * 400 + b"]}" * 400)
    put(tmp_path / "e/streamloader-index/manifest.json", b"[" * 10**5)
    store_index(claiming := shard("f"))
    manifest = tmp_path / "f/streamloader-index/manifest.json"
    manifest.write_text(manifest.read_text().replace(",3,", f",{2**45},"))
    check_capped(
        [
            (sl.shards(shard("a")), "over 1 GiB"),
            (sl.shards(shard("b"), index=False), "over 1 GiB"),
            (sl.shards(shard("c"), index=False), "over the limit of 1,000,000,000"),
            (sl.shards(shard("d"), index=False), "nests more than 200 deep"),
            (sl.shards(shard("e")), "is damaged"),
            (sl.shards(claiming), "35,184,372,088,832 samples in 10,240 bytes"),
            (sl.shards(shard("g"), index=[hollow(tmp_path / "g.idx", 2**29)]), "is too long"),
            (sl.shards(hollow(tmp_path / "shards.txt")), "over 1 GiB"),
        ]
    )


def framed_quickly(payload):
    crc = google_crc32c.value(payload)
    masked = struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    return head(len(payload)) + payload + masked


def head(length):
    stated = struct.pack("<Q", length)
    return stated + framed(stated)[-4:]


def test_what_records_state(tmp_path):
    def feature(name, content):
        payload = sized(1, sized(1, sized(1, b"x") + sized(2, content)))
        return sl.records(put(tmp_path / name, gzip.compress(framed_quickly(payload), 1)))

    huge = put(tmp_path / "huge", head(2**33))
    os.truncate(huge, 2**33 + 16)
    good = put(tmp_path / "good", framed(example({"x": [1]})))
    varied = tfrecord({f"{n}-{m}": [1] for m in range(100)} for n in range(20))
    check_capped(
        [
            (sl.records(huge), "over the limit of 4 GiB"),
            (sl.records(put(tmp_path / "cut", gzip.compress(head(2**64 - 1)))), "inside record 0"),
            (sl.records(put(tmp_path / "many", gzip.compress(framed(b"") * 10**5) * 50)), "limit"),
            (sl.records(good, index=hollow(tmp_path / "good.idx")), "over 1 GiB"),
            (sl.records(put(tmp_path / "varied", varied)), "over 1,024 different features"),
            (feature("strings", sized(1, b"\x0a\x00" * 10**7)), "over 1,048,576 parts"),
            (feature("integers", sized(3, sized(1, bytes(2**26 + 1)))), "over 67,108,864 integers"),
        ]
    )


def test_a_file_of_too_many_records_is_never_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(tfrecord_format, "MAX_RECORDS", 3)
    with pytest.raises(sl.DataError, match="r has over 3 records, which is the limit"):
        epoch(sl.records(put(tmp_path / "r", framed(b"") * 4)), on_error="skip")


@pytest.mark.parametrize(
    "change",
    [
        {"page_ends": [2**40]},
        {"page_ends": [9, 5], "samples": 2000},
        {"samples": 2**45},
        {"extensions": [1, "a"]},
        {"faults": [[]]},
        {"restarts": [0, 0]},
        {"restarts": [0, 0, 2**70]},
    ],
)
def test_an_index_that_states_the_impossible_is_refused(change):
    content = index.encode_records([0, 16], 16, "edges")
    text = json.dumps(json.loads(content[20 : index.head_size(content)]) | change).encode()
    with pytest.raises(index.BadIndex, match="is damaged"):
        index.decode_summary(content[:12] + struct.pack("<II", len(text), zlib.crc32(text)) + text)
