"""Sets of JSONL files: their modes, ranks, states, damage and stores, and the loader's features."""

import gzip
import itertools
import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest

import streamloader as sl
from rig.hub import TOKEN, Hub
from rig.reading import labels, saved, valid_labels
from rig.writers import jsonl, put, zstd
from streamloader.reading.spill import Spill
from streamloader.sources.shards import modes
from streamloader.sources.shards.stream import shard_bytes

EACH, FILES = 60, 3
ALL = list(range(EACH * FILES))
PACKERS = {"jsonl": bytes, "jsonl.gz": gzip.compress, "jsonl.zst": zstd.compress}
STORED = Path(__file__).parents[2] / "stored/jsonl"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(shard_bytes, "BLOCK_BYTES", 1024)


def row(number):
    return {
        "n": number,
        "id": f"doc-{number}",
        "text": "word " * (300 if number == 70 else number % 9),
    }


def content(part):
    return b"\n" + jsonl(map(row, ALL[part * EACH :][:EACH]))


def write(folder, suffix="jsonl"):
    return [put(folder / f"{n}.{suffix}", PACKERS[suffix](content(n))) for n in range(FILES)]


def loader(data, **options):
    defaults = {"fields": {"label": sl.Int("n")}, "batch_size": 6, "device": "cpu"}
    return sl.Loader(data, **defaults | options)


def numbers(data, state=None, **options):
    with loader(data, **options) as batches:
        if state:
            batches.load_state_dict(state)
        return valid_labels(batches)


def stopped(data, count, **options):
    with loader(data, **options) as batches:
        return valid_labels(itertools.islice(batches, count)), saved(batches)


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.zst"])
@pytest.mark.parametrize("world_size", [1, 2, 5])
@pytest.mark.parametrize("has_counts", [False, True])
def test_ranks_share_streams_and_resume_within_them(tmp_path, suffix, world_size, has_counts):
    paths = write(tmp_path, suffix)
    if has_counts:
        (tmp_path / "sizes.json").write_text(json.dumps({Path(p).name: EACH for p in paths}))
    data, seen = sl.jsonl(tmp_path, index=False), []
    for rank in range(world_size):
        options = {"rank": rank, "world_size": world_size, "level": has_counts}
        options |= {"shuffle": True, "shuffle_window": 8, "memory": "1MB"}
        seen += (whole := numbers(data, **options))
        assert len(whole) == len(ALL) // world_size or not has_counts
        before, state = stopped(data, len(whole) // 8, **options)
        assert before + numbers(data, state, **options) == whole
    assert sorted(seen) == ALL != seen


def test_a_stream_resumes_at_its_offset_and_still_counts_lines(tmp_path):
    rows = [row(number % 9) for number in range(9000)]
    data = sl.jsonl(put(tmp_path / "a.jsonl", b"\n" + jsonl(rows) + b"bad\n"), index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_bytes, "BLOCK_BYTES", 2**14)
        _, state = stopped(data, 8, batch_size=1000, memory="1MB")
        starts, parts = [], shard_bytes.ShardBytes.parts
        patch.setattr(
            shard_bytes.ShardBytes, "parts", lambda own, at=0: starts.append(at) or parts(own, at)
        )
        with pytest.raises(sl.DataError, match="line 9,002 is not JSON"):
            numbers(data, state, batch_size=1000, memory="1MB")
    assert starts[-1] > len(jsonl(rows)) // 2


@pytest.mark.parametrize("index", [True, False])
def test_a_state_is_refused_after_one_letter_has_changed(tmp_path, index):
    text = jsonl(row(number) for number in range(2000))
    data = sl.jsonl(path := put(tmp_path / "a.jsonl", text), index=index)
    _, state = stopped(data, 3, batch_size=500)
    put(Path(path), text.replace(b"doc-1000", b"doc-1OOO"))
    with pytest.raises(ValueError, match=r"is not the same|the loaded state was saved from"):
        numbers(data, state, batch_size=500)


def test_a_file_that_changes_under_its_cached_index_is_indexed_again(tmp_path, cache_home):
    path = tmp_path / "a.jsonl"
    data = sl.jsonl(put(path, b'{"n": 1}\n{"n": 2222}\n'))
    assert numbers(data) == [1, 2222] and len(list(cache_home.rglob("*.slidx"))) == 1
    before = path.stat()
    put(path, b'{"n": 1111}\n{"n": 2}\n')
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert numbers(data) == [1111, 2]
    with loader(data, storage=sl.Storage(mmap=False)) as batches:
        assert labels(batches) == [[1111, 2]]
        put(path, b'{"n": 3}\n')
        with pytest.raises(sl.StorageError, match="changed"):
            list(itertools.chain(batches, batches, batches))
    assert numbers(data) == [3]


@pytest.mark.parametrize("suffix", ["jsonl.gz", "jsonl.zst"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_cut_compressed_file_is_an_error_or_a_counted_skip(tmp_path, suffix, kept):
    paths, text = write(tmp_path, suffix), content(1)
    packed = b"".join(PACKERS[suffix](text[at : at + 500]) for at in range(0, len(text), 500))
    put(Path(paths[1]), packed[: int(len(packed) * kept)])
    with pytest.raises(sl.DataError, match=f"1.{suffix} .*(cut short|is empty)"):
        numbers(sl.jsonl(paths))
    for counts in (None, dict.fromkeys(paths, EACH)):
        with loader(sl.jsonl(paths, counts=counts), on_error="skip") as batches:
            found = valid_labels(batches)
            left = len(found) - 2 * EACH
            assert found == ALL[: EACH + left] + ALL[2 * EACH :] and bool(left) == bool(kept)
            assert batches.stats()["skipped"] == (EACH - left if counts else 1)


@pytest.mark.parametrize("is_cut", [True, False])
def test_skipping_keeps_the_good_lines_before_damage(tmp_path, monkeypatch, is_cut):
    monkeypatch.setattr(shard_bytes, "BLOCK_BYTES", 2**20)
    text, packer = (
        jsonl(row(n) | {"text": "a" * 1000} for n in range(900)),
        zlib.compressobj(wbits=31),
    )
    packed = packer.compress(text) + packer.flush(zlib.Z_FULL_FLUSH)
    path = put(tmp_path / "a.jsonl.gz", packed if is_cut else packed + b"\xff" * 9)
    with loader(sl.jsonl([*write(tmp_path)[:1], path]), on_error="skip") as batches:
        found = valid_labels(batches)[EACH:]
        assert batches.stats()["skipped"] == 1
    assert found == list(range(len(found))) and len(found) >= (900 if is_cut else 835)


@pytest.mark.parametrize("index", [True, False])
def test_a_wrong_count_is_an_error_and_an_empty_file_is_not(tmp_path, index):
    paths = [put(tmp_path / "_.jsonl", b""), *write(tmp_path)]
    assert numbers(sl.jsonl(paths, index=index)) == ALL
    with pytest.raises(sl.DataError, match="holds 0 samples, and its count is 60"):
        numbers(sl.jsonl(paths, index=index, counts=dict.fromkeys(paths, EACH)))


def test_a_folder_that_lacks_a_file_of_its_sizes_is_refused(tmp_path):
    write(tmp_path, "jsonl.gz")
    (tmp_path / "sizes.json").write_text(json.dumps({f"{n}.jsonl.gz": EACH for n in range(4)}))
    with pytest.raises(sl.StorageError, match=r"sizes\.json lists: 3\.jsonl\.gz"):
        numbers(sl.jsonl(tmp_path))


def test_lines_longer_than_the_first_ones_wait_on_disk_and_keep_their_numbers(tmp_path):
    rows = [row(1) if n < 30 else {"n": n, "text": f"{n:04} " * 4000} for n in range(150)]
    data = sl.jsonl(put(tmp_path / "a.jsonl", b"\n" + jsonl(rows) + b"bad"), index=False)
    fields = {"label": sl.Int("n"), "text": sl.Text("text")}
    options = {"fields": fields, "shuffle": True, "shuffle_window": 200, "on_error": "skip"}
    with pytest.MonkeyPatch.context() as patch, loader(data, memory="1MB", **options) as batches:
        spilled, put_aside = [], Spill.put
        patch.setattr(Spill, "put", lambda *given: spilled.append(1) or put_aside(*given))
        whole = list(batches)
        assert spilled and "line 152 is not JSON" in str(batches.stats()["last_skips"])
    assert valid_labels(whole) == numbers(data, **options)
    for batch in whole:
        assert batch["text"] == [(rows[n] if n > 1 else row(1))["text"] for n in batch["label"]]


def test_a_folder_with_a_file_and_its_compressed_twin_is_refused(tmp_path):
    paths = write(tmp_path) + write(tmp_path, "jsonl.zst")
    with pytest.raises(sl.DataError, match=r"0\.jsonl and .*0\.jsonl\.zst seem to hold the same"):
        numbers(sl.jsonl(tmp_path))
    assert numbers(sl.jsonl(paths)) == ALL * 2


@pytest.mark.parametrize(("key", "keys"), [(None, ["2/59", "0/7"]), ("id", ["doc-179", "doc-7"])])
def test_select_split_and_get(tmp_path, key, keys):
    data = sl.jsonl(write(tmp_path), key=key)
    assert numbers(data.select(keys)) == [7, 179]
    assert data.get(keys[1]).items() > row(7).items()
    train, test = (numbers(part, shuffle=True) for part in data.split([3, 1]))
    assert sorted(train + test) == ALL and 20 < len(test) < 70
    with pytest.raises(sl.DataError, match=r"need an index.*is compressed"):
        numbers(sl.jsonl(write(tmp_path / "packed", "jsonl.gz"), key=key).select(keys))


def test_a_mix_of_indexed_and_streamed_files_resumes(tmp_path):
    plain, packed = write(tmp_path)[0], write(tmp_path, "jsonl.zst")[1]
    data = sl.mix({sl.jsonl(plain): 1, sl.jsonl(packed): 2})
    options = {"shuffle": True, "batches_per_epoch": 15}
    whole, (before, state) = numbers(data, **options), stopped(data, 7, **options)
    assert before + numbers(data, state, **options) == whole
    assert sorted(n for n in whole if n >= EACH) == ALL[EACH : 2 * EACH]


def tokenize(sample):
    return {"input_ids": np.full(sample["text"].count(" ") % 20 + 1, sample["label"] + 1)}


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.zst"])
def test_text_is_tokenized_and_packed_and_resumes(tmp_path, suffix):
    def rows(count=None, state=None):
        with loader(
            sl.jsonl(write(tmp_path, suffix)),
            fields={"text": sl.Text("text"), "label": sl.Int("n")},
            stages=[sl.Map(tokenize)],
            batching=sl.Pack("input_ids", length=32, pool=50),
            batch_size=2,
            shuffle=True,
        ) as batches:
            if state:
                batches.load_state_dict(state)
            taken = [batch["input_ids"].tolist() for batch in itertools.islice(batches, count)]
            return taken, saved(batches)

    (whole, _), (before, state) = rows(), rows(5)
    assert before + rows(state=state)[0] == whole
    counts = np.bincount(np.concatenate([np.ravel(batch) for batch in whole]))[1:]
    assert counts.tolist() == [row(n)["text"].count(" ") % 20 + 1 for n in ALL]


def test_lists_are_grouped_by_length_and_filtered_with_their_values_whole(tmp_path):
    rows = [{"ids": [n] * (n % 7 + 1), "meta": {"n": n}, "text": str(n)} for n in ALL]
    data = sl.jsonl(put(tmp_path / "a.jsonl", jsonl(rows)))
    fields = {"ids": sl.Array("ids", pad=True), "meta": sl.Json("meta"), "text": sl.Text("text")}
    fields["label"] = sl.Int("absent;meta.n")
    rare = {"stages": [sl.Filter(lambda sample: sample["meta"].pop("n") % 20 == 0)]}
    for options, wanted in (({"batching": sl.ByLength("ids")}, ALL), (rare, ALL[::20])):
        with loader(data, fields=fields, **options) as batches:
            whole = list(batches)
        assert sorted(valid_labels(whole)) == wanted
        for batch in whole:
            assert batch["ids"][:, 0].tolist() == batch["label"].tolist()
            assert list(map(int, batch["text"])) == batch["label"].tolist()


def test_statistics_count_the_bytes_of_the_lines(tmp_path):
    with loader(sl.jsonl(write(tmp_path))) as batches:
        list(batches)
        assert batches.stats()["bytes"] == len(jsonl(map(row, ALL)))


def test_remote_files_are_indexed_up_to_a_size(tmp_path, bucket, monkeypatch, caplog):
    bucket.upload(write(tmp_path))
    expected = numbers(sl.jsonl(tmp_path), shuffle=True)
    assert numbers(sl.jsonl(bucket.url), shuffle=True) == expected
    monkeypatch.setattr(modes, "MAX_SCANNED_BYTES", 100)
    assert numbers(sl.jsonl(bucket.url, index=True), shuffle=True) == expected
    assert numbers(sl.jsonl(bucket.url)) == ALL and "pass index=True" in caplog.text


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.zst"])
def test_the_hub_gives_what_the_disk_does(tmp_path, bucket, monkeypatch, suffix):
    paths = write(tmp_path, suffix)
    with Hub(bucket, bucket.client) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        hub.push({f"data/{Path(path).name}": Path(path).read_bytes() for path in paths})
        found = numbers(sl.jsonl(f"hf://datasets/owner/name/data/*.{suffix}"), shuffle=True)
    assert found == numbers(sl.jsonl(paths), shuffle=True)


def test_a_command_is_streamed_under_its_file_s_name(tmp_path):
    path = write(tmp_path, "jsonl.gz")[1]
    with loader(sl.jsonl(f"pipe:cat {path}")) as batches:
        first = next(iter(batches))
    assert (first["__key__"][2], first["__url__"][2]) == ("1/2", "pipe:cat 1.jsonl.gz")


def test_a_pipeline_keeps_every_argument(tmp_path):
    paths = write(tmp_path)
    data = sl.jsonl(f"{tmp_path}/*.jsonl", key="id", index=False, counts=dict.fromkeys(paths, EACH))
    with sl.Loader.from_json(loader(data).to_json()) as again:
        assert len(again) == 30 and "streamed" in again.explain()
        assert next(iter(again))["__key__"][:2] == ["doc-0", "doc-1"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_stored_states_resume(name):
    stored = json.loads((STORED / "states.json").read_text())[name]
    options = {"shuffle": True, "shuffle_window": 8}
    assert numbers(sl.jsonl(STORED / name), stored["state"], **options) == stored["rest"]
