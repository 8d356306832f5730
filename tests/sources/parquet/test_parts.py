"""Pages that are decompressed in parts give what pyarrow gives of them whole."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamloader as sl
from rig.reading import epoch
from rig.tables import write
from streamloader.formats.parquet import pages, thrift, unpacking
from streamloader.formats.parquet.schema import Schema
from streamloader.formats.parquet.stretch import Stretch
from streamloader.formats.parquet.thrift import BadParquet
from streamloader.samples.copies import copies
from streamloader.sources.parquet.column_chunk import Chunks
from streamloader.sources.parquet.columns import Reading
from streamloader.sources.parquet.overflow import Overflow
from streamloader.sources.parquet.row_group import Cursor


def some_values(seed, count, nulls=0.2, repeats=0.2):
    chance, values = random.Random(seed), []
    words = [chance.randbytes(chance.randrange(1, 90)) for _ in range(30)] + [b"a" * 70]
    for _ in range(count):
        value = b"".join(chance.choices(words, k=chance.choice([0, 3, 40])))
        value = chance.choice(values) if values and chance.random() < repeats else value
        values.append(None if chance.random() < nulls else value)
    return values


def file_of(values, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"a": pa.array(values, pa.binary())}), sink, **options)
    return sink.getvalue().to_pybytes()


def in_parts(content, rows, step, fetch_size, takes=1):
    """The values of some rows, any damage, and the bytes that were fetched."""
    metadata, fetched, values = pq.read_metadata(pa.BufferReader(content)), [], []

    def fetch(offset, size):
        fetched.append(size)
        return memoryview(content[offset : offset + size])

    schema = Schema(metadata.schema.to_arrow_schema().serialize().to_pybytes(), {})
    reading = Reading.of(schema, (("a",),), None)
    chunks = Chunks(metadata, 0, {}, fetch, fetch_size, step, Overflow().put)
    cursor = Cursor(chunks, reading, reading.columns, None)
    taken = [cursor.take(some) for some in np.array_split(rows, min(takes, len(rows)))]
    del cursor, chunks  # what was taken must keep its own memory
    for offsets, sizes in (decoded.table.T for decoded in taken):
        found = copies(offsets + 1, sizes)
        values += [value if size >= 0 else None for value, size in zip(found, sizes, strict=True)]
    return values, taken[-1].damage, sum(fetched)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    st.integers(0, 99),
    st.fixed_dictionaries(
        {
            "compression": st.sampled_from(["snappy", "zstd", "none", "gzip"]),
            "use_dictionary": st.booleans(),
            "dictionary_pagesize_limit": st.sampled_from([5000, 10**6]),
            "data_page_size": st.sampled_from([500, 10**6]),
            "data_page_version": st.sampled_from(["1.0", "2.0"]),
            "write_page_checksum": st.booleans(),
            "write_batch_size": st.just(7),
        }
    ),
    st.sampled_from([0, 0.2, 0.9]),
    st.sampled_from([5, 700, 10**6]),
    st.sampled_from([7, 1000, 10**6]),
    st.sampled_from([1, 1, 5]),
)
def test_any_layout_in_any_steps(seed, options, nulls, step, fetch_size, stride):
    values = some_values(seed, 60, nulls)
    content = file_of(values, **options)
    found, damage, fetched = in_parts(content, np.arange(0, 60, stride), step, fetch_size, 4)
    assert found == values[::stride] and not damage
    assert (
        fetched
        <= pq.read_metadata(pa.BufferReader(content)).row_group(0).column(0).total_compressed_size
    )


@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_page_far_longer_than_snappys_history(monkeypatch, is_compiled):
    for module in (pages, thrift, unpacking):
        monkeypatch.setattr(module, "IS_COMPILED", is_compiled and module.IS_COMPILED)
    values = some_values(0, 1000)
    assert in_parts(file_of(values), np.arange(1000), 3000, 5000, 9)[:2] == (values, [])


def unpacked(stored, codec, size, spilt=None):
    def spill(content):
        (spilt if spilt is not None else []).append(len(content))
        return content

    source = Stretch(lambda at, count: memoryview(stored[at : at + count]), 0, len(stored), 999)
    body = unpacking.Unpacking(source, codec, size, spill)
    return b"".join(body.read(min(700, size - at)) for at in range(0, size, 700))


def test_what_reaches_far_back_is_decompressed_whole():
    """Go's Snappy copies from anywhere in a page, and zstd's high levels have long windows."""
    noise, spilt = random.Random(0).randbytes(70_000), []
    literal = b"\xf8" + (70_000 - 1).to_bytes(3, "little") + noise
    stored = b"\xb0\xa3\x04" + literal + b"\xff" + (70_000).to_bytes(4, "little")
    assert unpacked(stored, "SNAPPY", 70_064, spilt) == noise + noise[:64]
    content = noise * 40
    stored = pa.Codec("zstd", 12).compress(content, asbytes=True)
    assert unpacked(stored, "ZSTD", len(content), spilt) == content
    assert spilt[1] == len(content)


def test_spoilt_snappy_gives_what_pyarrow_does_or_is_refused():
    chance, content = random.Random(0), b"".join(some_values(1, 5, nulls=0))
    good, refused = pa.compress(content, "snappy", asbytes=True), 0
    for _ in range(1500):
        bad = bytearray(good)
        bad[chance.randrange(2, len(bad))] = chance.randrange(256)
        try:
            expected = pa.decompress(bad, len(content), "snappy", asbytes=True)
        except OSError:
            expected = None
        try:
            assert unpacked(bad, "SNAPPY", len(content)) == expected
        except (OSError, BadParquet):
            refused += 1
            assert expected is None
    assert refused > 30


@pytest.mark.parametrize("codec", ["snappy", "zstd", "none"])
def test_a_spoilt_column_is_damage_and_no_other_error(codec):
    values, chance = some_values(2, 12), random.Random(0)
    good = file_of(values, compression=codec, dictionary_pagesize_limit=1, write_batch_size=6)
    chunk = pq.read_metadata(pa.BufferReader(good)).row_group(0).column(0)
    damaged = 0
    for start in (4, chunk.data_page_offset) * 100:
        bad = bytearray(good)
        bad[start + chance.randrange(40)] = chance.randrange(256)
        found, damage, _ = in_parts(bytes(bad), np.arange(12), 300, 200)
        damaged += bool(damage)
        assert not damage or not any(found[damage[0][0] :])
    assert damaged > 30


@pytest.mark.parametrize("writer", ["duckdb", "polars"])
@pytest.mark.parametrize("codec", ["snappy", "zstd"])
@pytest.mark.parametrize("repeats", [0, 0.9])
def test_long_values_of_other_writers(tmp_path, writer, codec, repeats):
    module, values = pytest.importorskip(writer), some_values(3, 300, repeats=repeats)
    source = str(write(tmp_path / "source", {"a": values}))
    module.read_parquet(source).write_parquet(str(tmp_path / "a.parquet"), compression=codec)
    fields = {"a": sl.Bytes("a", default=None)}
    (batch,) = epoch(sl.parquet(tmp_path), fields=fields, batch_size=300)
    assert batch["a"] == values


def test_an_old_pyarrow_is_refused(tmp_path, monkeypatch):
    data = sl.parquet(write(tmp_path / "a.parquet", {"a": [1]}))
    monkeypatch.setattr(pa, "__version__", "18.1.0")
    with pytest.raises(ImportError, match=r"needs pyarrow 21 or later, and this is 18\.1\.0"):
        epoch(data, fields=None)
