import gzip
import struct
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import streamloader as sl
from rig.proxy import Proxy
from rig.reading import epoch, labelled, saved
from rig.writers import llmc, mutated, npy, put
from streamloader.formats import npy as npy_format

X = {"x": sl.Array()}
TOKENS = np.arange(50_000, 50_012, dtype=np.uint16)
DTYPES = ["?", "u1", "i1", ">u2", "<i2", ">i4", "u4", ">i8", "u8", "f2", ">f4", "f8", ">c8", "c16"]


def column(data, field=X["x"], **options):
    batches = epoch(data, fields={"x": field}, **options)
    return np.concatenate([batch["x"] for batch in batches])


def same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", "CF")
def test_any_numeric_array_reads_as_numpy_reads_it(tmp_path, dtype, order):
    whole = np.arange(3 * 4 * 5).reshape(3, 4, 5).astype(dtype, order=order)
    for number, version in enumerate([(1, 0), (2, 0), (3, 0)]):
        put(tmp_path / f"each/{number}.npy", npy(whole[number].copy(order), version))
    same(column(sl.arrays(tmp_path / "each")), whole)
    same(column(sl.arrays(put(tmp_path / "all.npy", npy(whole)), rows=True)), whole)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1)])
def test_scalars_and_empty_arrays(tmp_path, shape):
    whole = np.full((2, *shape), 7, np.float32)
    same(column(sl.arrays([put(tmp_path / "a.npy", npy(whole[0]))] * 2)), whole)
    same(column(sl.arrays(put(tmp_path / "b.npy", npy(whole)), rows=True)), whole)


def test_the_corpus_reads_as_numpy_reads_it(corpus):
    paths = sorted((corpus / "npy").glob("*.npy"))
    assert len(paths) == 6
    for path in paths:
        with warnings.catch_warnings(action="ignore"):
            expected = np.load(path)
        same(column(sl.arrays(path)), expected[None])
        same(column(sl.arrays(path, rows=True)), expected)


@pytest.mark.parametrize(("window", "stride"), [(5, None), (5, 4), (3, 7), (23, 1)])
@pytest.mark.parametrize("mmap", [True, False])
def test_windows_of_tokens(tmp_path, window, stride, mmap):
    parts = [np.arange(23, dtype=">u2"), np.arange(100, 130, dtype=">u2")]
    put(tmp_path / "a.bin", parts[0].tobytes())
    put(tmp_path / "b.npy", npy(parts[1]))
    view = np.lib.stride_tricks.sliding_window_view
    expected = np.concatenate([view(part, window)[:: stride or window] for part in parts])
    data = sl.arrays(tmp_path, window=window, stride=stride, dtype=">u2")
    found = column(data, sl.Array(dtype="int64"), storage=sl.Storage(mmap=mmap))
    same(found, expected.astype(np.int64))


LITGPT = b"LITPKDS" + struct.pack("<QBQ", 1, 8, len(TOKENS)) + TOKENS.tobytes()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.npy", TOKENS.tobytes(), {"dtype": "uint16"}),
        ("a.bin", llmc(TOKENS), {"dtype": "uint16"}),
        ("a.bin", llmc(TOKENS), {"dtype": "uint16", "offset": 1024}),
        ("a.bin", llmc(TOKENS), {}),
        ("a.npy", llmc(TOKENS.astype(np.uint32)), {"dtype": "uint32"}),
        ("a.bin", LITGPT, {"dtype": "uint16"}),
        ("a.bin", b"seven b" + TOKENS.tobytes(), {"dtype": "uint16", "offset": 7}),
        ("a.npy", npy(TOKENS), {"dtype": "uint16", "offset": 8}),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("mmap", [True, False])
def test_tokens_come_without_any_header(tmp_path, monkeypatch, name, content, options, mmap):
    put(tmp_path / name, content)
    monkeypatch.setenv("WDS_TOKENS", str(tmp_path))
    data = sl.arrays("${TOKENS}/" + name, window=4, **options)
    assert column(data, storage=sl.Storage(mmap=mmap)).tolist() == TOKENS.reshape(3, 4).tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (b"\0" + npy(TOKENS)[1:], "damaged header"),
        (gzip.compress(bytes(99)), "compressed"),
        (b"PK\3\4", "zip archive"),
        (struct.pack("<2i", 20240522, 1), "another of llm.c's formats"),
        (b"MMIDIDX\0\0", "Megatron's index"),
        (b'{"tokens": 50000, "tokenizer": "gpt2"}', "text"),
    ],
    ids=range(8),
)
def test_what_is_plainly_no_tokens_needs_an_offset(tmp_path, content, message):
    path = put(tmp_path / "a.npy", content.ljust(200))
    with pytest.raises(sl.DataError, match=f"{message}.*offset="):
        column(sl.arrays(path, window=4, dtype="uint16"))
    assert len(column(sl.arrays(path, window=4, dtype="uint16", offset=0))) == 25


def test_a_state_is_refused_if_the_windows_have_moved(tmp_path):
    path = put(tmp_path / "a.bin", llmc(np.zeros(2048, np.uint16)))
    data, moved = (sl.arrays(path, window=1024, dtype="uint16", offset=at) for at in (2, None))
    with labelled(data, fields=X) as old, labelled(moved, fields=X) as new:
        assert next(iter(old))["x"].shape == (2, 1024)
        with pytest.raises(ValueError, match="is not the same"):
            new.load_state_dict(saved(old))
            list(new)


def test_a_run_that_began_with_a_header_as_tokens_goes_on_so(tmp_path, caplog):
    path = put(tmp_path / "a.bin", llmc(np.arange(2048, dtype=np.uint16)))
    then, now = (sl.arrays(path, window=100, dtype="uint16", offset=at) for at in (0, None))
    with (
        labelled(then, fields=X, shuffle=True) as old,
        labelled(now, fields=X, shuffle=True) as new,
    ):
        next(batches := iter(old))
        new.load_state_dict(saved(old))
        assert [b["x"].tolist() for b in new] == [b["x"].tolist() for b in batches]
    assert "it was when the state was saved" in caplog.text


def test_a_file_shorter_than_the_window_is_said(tmp_path, caplog):
    paths = [put(tmp_path / f"{count}.bin", bytes(count)) for count in (3, 0, 9)]
    assert len(column(sl.arrays(paths, window=4, dtype=np.uint8))) == 2
    assert "2 files, such as" in caplog.text


def test_a_row_is_an_npy_file_to_other_fields(tmp_path):
    whole = np.arange(6).reshape(3, 2, 1)
    data = sl.arrays(put(tmp_path / "part.npy", npy(whole)), rows=True)
    (batch,) = epoch(data, fields=None)
    assert batch["__key__"] == ["part/0", "part/1", "part/2"]
    assert [npy_format.load(content).tolist() for content in batch["npy"]] == whole.tolist()
    labels = sl.arrays(put(tmp_path / "labels.npy", npy(np.int16([4, -2]))), rows=True)
    assert epoch(labels, fields={"y": sl.Int("npy")})[0]["y"].tolist() == [4, -2]
    with pytest.raises(sl.DataError, match=r"no 'cls' for field 'label'\. It has 'npy'"):
        epoch(data)


@pytest.mark.parametrize("rows", [False, True])
def test_only_the_rows_of_a_region_are_fetched(bucket, rows):
    whole = np.arange(2 * 1000 * 256, dtype=np.int32).reshape(2, 1000, 256)
    contents = [whole] if rows else whole
    urls = [bucket.put(f"{number}.npy", npy(array)) for number, array in enumerate(contents)]
    fields = {"a": sl.Array(region=np.s_[500:510]), "b": sl.Array(region=np.s_[505:520, :-1])}
    with Proxy(bucket.endpoint) as proxy:
        storage = sl.Storage(endpoint_url=proxy.url)
        (batch,) = epoch(sl.arrays(urls, rows=rows), fields=fields, storage=storage)
    assert 2 * 20 * 1024 < proxy.sent(".npy") < 2 * 25 * 1024
    same(batch["a"], whole[:, 500:510])
    same(batch["b"], whole[:, 505:520, :-1])


@pytest.mark.parametrize("region", [np.s_[1:3, 2:], np.s_[-2:], np.s_[:, :, 4:99], np.s_[9:, :]])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("stages", [[], [sl.Map(dict)]], ids=["alone", "mapped"])
def test_a_region_is_a_numpy_slice(tmp_path, region, order, stages):
    whole = np.arange(3 * 4 * 5 * 6).reshape(3, 4, 5, 6).copy(order)
    each = [put(tmp_path / f"{n}.npy", npy(array.copy(order))) for n, array in enumerate(whole)]
    for data in sl.arrays(each), sl.arrays(put(tmp_path / "all.npy", npy(whole)), rows=True):
        found = column(data, sl.Array(region=region), stages=stages)
        same(found, np.stack([array[region] for array in whole]))


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("width", [1001, 140_000])
def test_large_batches_from_many_buffers(tmp_path, monkeypatch, mmap, width):
    monkeypatch.setattr("streamloader.runtime.machine.cores", lambda: 16)
    whole = np.arange(5_000_000 // width * width, dtype=np.int32).reshape(-1, width)
    paths = [put(tmp_path / f"{n}.npy", npy(p)) for n, p in enumerate(np.array_split(whole, 3))]
    options = {"shuffle": True, "batch_size": len(whole), "storage": sl.Storage(mmap=mmap)}
    found = column(sl.arrays(paths, rows=True), **options)
    assert not np.array_equal(found, whole)
    assert np.array_equal(found[np.argsort(found[:, 0])], whole)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy(np.array([{}, 1], object)), "holds Python objects"),
        (npy(np.zeros(2, "i4,f4")), "is a structured array"),
        (npy(np.array(["a"])), "not numbers"),
        (npy(np.zeros(9))[:-1], "ends at byte 199, and its header promises 200"),
        (npy(np.zeros(9))[:40], "in its header"),
        (npy(np.zeros(9)).replace(b"(9,)", b"(-9)"), "damaged header"),
        (b"", "not in npy format"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("form", ["whole", "region", "rows"])
def test_bad_files_are_named_or_skipped(tmp_path, content, message, form):
    paths = [put(tmp_path / "bad.npy", content), put(tmp_path / "good.npy", npy(np.ones(9)))]
    data = sl.arrays(paths, rows=form == "rows")
    fields = {"x": sl.Array(region=np.s_[:2] if form == "region" else None)}
    with pytest.raises(sl.DataError, match=rf"bad\.npy.*{message}"):
        epoch(data, fields=fields)
    with labelled(data, fields=fields, on_error="skip") as loader:
        assert list(loader)[-1]["x"].ravel()[-1] == 1 and loader.stats()["skipped"] == 1


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.npy", npy(1.0), {"rows": True}, "rows=True needs an axis"),
        ("a.npy", npy(np.ones((4, 4))), {"window": 2}, "window= needs one axis"),
        ("a.npy", npy(np.ones(4)) * 2, {"rows": True}, "160 bytes after its last item"),
        ("a.npy", npy(np.ones(4)), {"window": 2, "dtype": "uint16"}, "holds float64"),
        ("a.npy", npy(np.ones(4)), {"window": 5}, "No file holds a sample"),
        ("a.bin", bytes(20), {"window": 2}, "pass their dtype="),
        ("a.bin", bytes(21), {"window": 2, "dtype": "uint16"}, "Check dtype="),
        ("a.npy", bytes(20), {"window": 2}, "pass their dtype="),
        ("a.bin", llmc(TOKENS), {"window": 2, "dtype": "uint32"}, "holds uint16"),
        ("a.bin", llmc(TOKENS)[:-2], {"window": 2}, "cut short"),
        ("a.bin", llmc(TOKENS) * 2, {"window": 2}, "after its last item"),
        ("a.bin", bytes(20), {"window": 2, "dtype": "uint16", "offset": 22}, "offset= is 22"),
        ("a.npy", npy(np.empty((10**13, 0))), {"rows": True}, "1,048,576 is the limit"),
    ],
    ids=range(13),
)
def test_files_that_do_not_fit_the_arguments(tmp_path, name, content, options, message):
    with pytest.raises(sl.DataError, match=message):
        column(sl.arrays(put(tmp_path / name, content), **options))


def test_a_command_is_not_run(tmp_path):
    with pytest.raises(sl.StorageError, match="only be read from its start"):
        column(sl.arrays(f"pipe:touch {tmp_path}/ran"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": True, "window": 2}, "pass one of them"),
        ({"stride": 2}, "go with window"),
        ({"window": 2, "offset": 8}, "goes with their dtype"),
        ({"window": 2, "dtype": "uint8", "offset": -1}, "at least 0"),
        ({"window": 0}, "at least 1"),
        ({"window": 2, "dtype": "text"}, "numeric type"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        sl.arrays("a.npy", **options)


SPOILT = mutated(npy(np.ones((3, 2), ">i2")), npy(np.ones((2, 3), "f4", "F"), (2, 0)))


@settings(max_examples=400)
@given(SPOILT)
def test_a_spoilt_header_is_refused_or_gives_the_bytes_after_it(content):
    try:
        found = npy_format.load(content)
    except npy_format.BadArray:
        return
    header = npy_format.parse(content)
    assert found.tobytes("A") == content[header.size :][: found.nbytes]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(SPOILT)
def test_a_spoilt_file_gives_a_result_or_a_data_error(tmp_path, content):
    path = put(tmp_path / "a.npy", content)
    for rows in (False, True):
        try:
            assert len(column(sl.arrays(path, rows=rows)))
        except sl.DataError as error:
            assert path in str(error)


@pytest.mark.parametrize("batch_size", [64, 256])
def test_rows_whose_bytes_look_like_digits_are_still_numbers(tmp_path, batch_size):
    numbers = np.repeat(np.arange(ord("0"), ord("9") + 1, dtype=np.uint8), 256)
    data = sl.arrays(put(tmp_path / "labels.npy", npy(numbers)), rows=True)
    assert column(data, sl.Int("npy"), batch_size=batch_size).tolist() == numbers.tolist()


@pytest.mark.parametrize(("shape", "shuffle"), [((5, 300, 130), "full"), ((3000, 3), False)])
def test_rows_in_fortran_order_take_few_reads(bucket, shape, shuffle):
    whole = np.arange(np.prod(shape)).reshape(shape)
    data = sl.arrays(bucket.put("f.npy", npy(np.asfortranarray(whole))), rows=True)
    with Proxy(bucket.endpoint) as proxy:
        found = column(data, storage=sl.Storage(endpoint_url=proxy.url), shuffle=shuffle)
    same(found[found.reshape(len(found), -1)[:, 0].argsort()], whole)
    assert len(proxy.data_requests()) < 100


def test_a_folder_of_files_with_known_headers_needs_no_dtype(tmp_path):
    put(tmp_path / "a.bin", llmc(TOKENS))
    same(column(sl.arrays(tmp_path, window=4)), TOKENS.reshape(-1, 4))
