"""written.tfrecord and written.idx are from the `tfrecord` package 1.14.6, with protobuf 7."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import streamloader as sl
from rig.proxy import Proxy
from rig.reading import epoch, labelled, plain, saved, valid_labels
from rig.shards import encoded, picture
from rig.writers import example, framed, mutated, put, sized, tfrecord
from streamloader.formats.records.example import Example
from streamloader.formats.records.tfrecord import BadRecord

WRITTEN = Path(__file__).with_name("written.tfrecord")
TOKENS = [0, 127, 128, -1, 2**63 - 1]


def numbered(count, size=20):
    return [framed(example({"cls": [n], "data": [bytes(size)]})) for n in range(count)]


def dali_index(records):
    ends = np.cumsum([len(record) for record in records])
    return "".join(f"{e - len(r)} {len(r)}\n" for e, r in zip(ends, records, strict=True)).encode()


@pytest.mark.parametrize("index", [None, WRITTEN.with_suffix(".idx")])
def test_a_file_from_another_writer(index):
    fields = {
        "blob": sl.Bytes("image/encoded"),
        "label": sl.Int("image/class/label"),
        "tokens": sl.Array("Tokens", pad=True),
        "box": sl.Array("box"),
        "names": sl.Auto("names"),
        "listed": sl.Auto("tokens"),
    }
    (batch,) = epoch(sl.records(WRITTEN, index=index), fields=fields, batch_size=5)
    assert (batch["tokens"].dtype, batch["box"].dtype) == (np.int64, np.float32)
    batch = plain(batch)
    assert batch["__key__"] == [f"written/{n}" for n in range(5)]
    assert batch["blob"] == [bytes(range(n, n + 200)) for n in range(5)]
    assert batch["label"] == [-1, 999, 1999, 2999, 3999]
    assert batch["tokens"] == [TOKENS[: n + 1] + [0] * (4 - n) for n in range(5)]
    assert batch["listed"] == [TOKENS[: n + 1] for n in range(5)]
    assert batch["box"] == [np.float32([n / 2, -1.5, 3e10]).tolist() for n in range(5)]
    assert batch["names"] == [[b"cat", b"\xff\0", b"dog"][: n % 3 + 1] for n in range(5)]


def test_without_fields_each_feature_is_a_column(tmp_path):
    examples = [{"a": [b"1"], "b": [b"x", b"y"]}, {"c": [b""]}, {}]
    data = sl.records(put(tmp_path / "r", tfrecord(examples)))
    assert epoch(data, fields=None, batch_size=2, metadata=False) == [
        {"a": [b"1", None], "b": [[b"x", b"y"], None], "c": [None, b""]},
        {"a": [None], "b": [None]},
    ]


def test_numbers_need_not_be_packed(tmp_path):
    features = {"i": [5, -2, 300], "f": [0.5, 2.0]}
    path = put(tmp_path / "r", framed(example(features, packed=False)))
    (batch,) = epoch(sl.records(path), fields={"i": sl.Array("i"), "f": sl.Array("f")})
    assert {name: batch[name][0].tolist() for name in features} == features


def test_a_long_list_of_integers_is_read_whole():
    numbers = [(-3) ** (n % 39) for n in range(100_000)]
    parsed = Example(example({"i": numbers}))
    assert parsed.values(parsed.features["i"]).tolist() == numbers


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_pictures_are_decoded_as_those_in_folders_are(tmp_path, device):
    jpegs = [encoded(picture(n, 40 + n, 30)) for n in range(6)]
    for number, jpeg in enumerate(jpegs):
        put(tmp_path / f"folders/a/{number}.jpg", jpeg)
    path = put(tmp_path / "r", tfrecord({"image/encoded": [jpeg]} for jpeg in jpegs))
    options = {"fields": {"x": sl.Image("image/encoded;jpg", size=16)}, "metadata": False}
    expected = list(map(plain, epoch(sl.files(tmp_path / "folders"), **options)))
    for data in sl.records(path), sl.files(tmp_path / "folders"):
        assert list(map(plain, epoch(data, device=device, **options))) == expected


@pytest.mark.parametrize(
    ("payload", "field", "message"),
    [
        (example({"a": [1], "b": [2]}), sl.Int("c"), "no 'c' for field 'x'. It has 'a', 'b'"),
        (example({"a": [1, 2]}), sl.Int("a"), r"int64 of shape \(2,\); read it with sl.Array"),
        (example({"a": [1.5]}), sl.Int("a"), "it is float32"),
        (example({"a": [b"1", b"2"]}), sl.Text("a"), "list of 2 strings. Read it with sl.Auto"),
        (example({"a": [1], "A": [2]}), sl.Int("a"), "differ only in case"),
        (example({"a": [1]}) + sized(2, b""), sl.Int("a"), "is a SequenceExample"),
        (b"plain text", sl.Int("a"), "not a tf.train.Example"),
    ],
    ids=range(7),
)
def test_records_that_do_not_fit_the_field(tmp_path, payload, field, message):
    with pytest.raises(sl.DataError, match=rf"r\.tfrecord, sample 'r/0': .*{message}"):
        epoch(sl.records(put(tmp_path / "r.tfrecord", framed(payload))), fields={"x": field})


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("spoil", "message", "left"),
    [
        (lambda c, size: flipped(c, size + 40), "'r/1': its checksum is wrong", [0, 2, 3]),
        (lambda c, size: flipped(c, 2 * size), "damaged length in record 2, at byte", [0, 1]),
        (lambda c, size: c[:-1], "ends inside record 3", [0, 1, 2]),
        (lambda c, size: c + b"\0", "ends inside record 4", [0, 1, 2, 3]),
    ],
)
def test_damage_is_named_or_skipped(tmp_path, spoil, message, left):
    records = numbered(4)
    data = sl.records(put(tmp_path / "r", spoil(b"".join(records), len(records[0]))))
    with pytest.raises(sl.DataError, match=message):
        epoch(data)
    with labelled(data, on_error="skip") as loader:
        assert valid_labels(loader) == left and loader.stats()["skipped"] == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [(gzip.compress(b""), "No file holds a sample"), (b"", "No file holds a sample")],
    ids=range(2),
)
def test_files_without_records(tmp_path, content, message):
    with pytest.raises(sl.DataError, match=message):
        epoch(sl.records(put(tmp_path / "r", content)))


def test_a_scan_is_kept_in_the_index_cache(bucket, cache_home):
    data = sl.records(bucket.put("r.tfrecord", content := b"".join(numbered(50, 1000))))
    with Proxy(bucket.endpoint) as proxy:
        for is_scanned in (True, False):
            proxy.requests.clear()
            with labelled(data, storage=sl.Storage(endpoint_url=proxy.url)) as loader:
                assert len(loader) == 13
            assert (proxy.sent(".tfrecord") >= len(content)) == is_scanned
    assert len(list(cache_home.rglob("*.slidx"))) == 1


@pytest.mark.parametrize("name", ["train-0.idx", "train-0.tfrecord.idx"])
def test_an_idx_beside_remote_records_saves_the_scan(tmp_path, bucket, name):
    records = numbered(3, 100) + numbered(4, 20_000)
    bucket.put("train-0.tfrecord", content := b"".join(records))
    bucket.put(name, dali_index(records))
    with Proxy(bucket.endpoint) as proxy:
        storage = sl.Storage(endpoint_url=proxy.url)
        with labelled(sl.records(f"{bucket.url}/train-*"), storage=storage) as loader:
            assert proxy.sent(".tfrecord") < len(content) / 8
            with labelled(sl.records(put(tmp_path / "r", content))) as scanned:
                assert saved(scanned) == saved(loader)
            assert valid_labels(loader) == [0, 1, 2, 0, 1, 2, 3]


def test_a_stale_idx_is_refused_if_named_and_passed_over_if_not(bucket, caplog):
    url = bucket.put("r.tfrecord", b"".join(numbered(3)))
    idx = bucket.put("r.idx", dali_index(numbered(2)))
    assert valid_labels(epoch(sl.records(url))) == [0, 1, 2]
    assert "is scanned" in caplog.text
    with pytest.raises(sl.DataError, match=r"r\.idx covers"):
        epoch(sl.records(url, index=idx))
    with pytest.raises(ValueError, match="names 2 files, for 1"):
        epoch(sl.records(url, index=[idx, idx]))


FEATURES = {"a": [b"xy", b"z"], "i": [1, -1, 300], "f": [0.5]}
PAYLOADS = mutated(example(FEATURES), example(FEATURES, packed=False))


@settings(max_examples=400)
@given(PAYLOADS)
def test_a_spoilt_example_is_refused_or_lies_within_its_bytes(payload):
    try:
        parsed = Example(payload)
        found = list(map(parsed.values, parsed.features.values()))
    except BadRecord:
        return
    places = [place for values in found if isinstance(values, list) for place in values]
    assert all(0 <= start <= stop <= len(payload) for start, stop in places)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(PAYLOADS.map(framed) | mutated(b"".join(numbered(3))), mutated(dali_index(numbered(3))))
def test_spoilt_files_give_a_result_or_a_data_error(tmp_path, content, idx):
    good, bad = put(tmp_path / "good", b"".join(numbered(3))), put(tmp_path / "bad", content)
    for data in sl.records(bad), sl.records(good, index=put(tmp_path / "r.idx", idx)):
        try:
            assert epoch(data, fields=None)
        except sl.DataError as error:
            assert str(tmp_path) in str(error)
