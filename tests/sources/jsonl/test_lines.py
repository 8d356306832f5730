"""What `sl.jsonl` makes of each line, whether the file is indexed or streamed."""

import bz2
import codecs
import gzip
import json
import lzma
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamloader as sl
from rig.writers import jsonl, mutated, put, zstd
from streamloader.formats.jsonl import lines
from streamloader.formats.jsonl.documents import Parser

ROWS = [
    {
        "text": f"row {n}: é\u2028\u2029\x85\r\n😀",
        "n": n,
        "meta": {"tags": ["a", n], "score": n / 2},
    }
    for n in range(6)
]
CLEAN = jsonl(ROWS)
FIELDS = {"text": sl.Text("text"), "n": sl.Int("n"), "meta": sl.Json("meta")}


@pytest.fixture(params=[True, False], ids=["indexed", "streamed"])
def data(request, tmp_path):
    def make(content, **options):
        return sl.jsonl(put(tmp_path / "a.jsonl", content), index=request.param, **options)

    return make


def samples(data, fields=FIELDS, **options):
    with sl.Loader(data, fields=fields, device="cpu", **options) as loader:
        return list(loader)


def values(data, fields=FIELDS, **options):
    found = samples(data, fields, **options)
    return [{n: v for n, v in sample.items() if not n.startswith("__")} for sample in found]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        codecs.BOM_UTF8 + CLEAN.replace(b"\n", b"\r\n"),
        b"\n\r\n" + CLEAN.replace(b"\n", b"\n \t\n\n  "),
        CLEAN.rstrip(),
        codecs.BOM_UTF8 + b"\n" + codecs.BOM_UTF8.join([jsonl(ROWS[:3]), jsonl(ROWS[3:])]),
        jsonl(ROWS, ensure_ascii=True),
    ],
    ids=["clean", "Windows", "blank lines", "no last newline", "joined BOMs", "escaped"],
)
def test_a_file_gives_the_same_however_it_was_saved(data, content):
    assert values(data(content)) == values(data(content), None) == ROWS
    assert [sample["__key__"] for sample in samples(data(content))] == [f"a/{n}" for n in range(6)]


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.jsonl.zst", zstd.compress),
        ("a.json.gz", gzip.compress),
        ("a.ndjson.bz2", bz2.compress),
        ("a.jsonl.xz", lzma.compress),
        ("a.jsonl", gzip.compress),
    ],
)
def test_compressed_files_are_streamed_through_all_their_members(tmp_path, name, pack):
    put(tmp_path / name, pack(CLEAN[:100]) + pack(CLEAN[100:]))
    put(tmp_path / "dataset_info.json", b'{"n": 6}')
    assert values(sl.jsonl(tmp_path)) == ROWS
    assert samples(sl.jsonl(tmp_path))[5]["__key__"] == "a/5"
    with pytest.raises(sl.DataError, match=f"index= cannot be had, .*{name} is compressed"):
        samples(sl.jsonl(tmp_path, index=True))


def test_values_are_those_that_python_wrote(data):
    odd = [math.nan, -math.inf, 2**64 + 1, -(10**40), 5e-324, "\ud800", True, [], {"a": math.inf}]
    dataset = data(jsonl([{"v": v, "n": 1} for v in odd], ensure_ascii=True))
    assert repr([sample["v"] for sample in samples(dataset, {"v": sl.Json("v")})]) == repr(odd)
    assert values(dataset, {"n": sl.Int("n")}) == [{"n": 1}] * len(odd)
    fields = {"x": sl.Float("x"), "n": sl.Int("n")}
    exact = jsonl([{"x": math.nan, "n": 2**63 - 1}, {"x": 1, "n": 2**53 + 1}])
    (batch,) = samples(data(exact), fields, batch_size=2)
    assert repr(batch["x"].tolist()) == "[nan, 1.0]"
    assert batch["n"].tolist() == [2**63 - 1, 2**53 + 1]
    with pytest.raises(sl.DataError, match=r"'a/0': its 'n' is not an integer.*64 bits"):
        samples(data(jsonl([{"x": 1, "n": 2**63}])), fields, batch_size=2)


def test_fields_name_columns_exactly_and_by_path(data):
    rows = [
        {"Id": 1, "id": 2, "a.b": 3, "m": {"x": {"y": 4}}, "turns": [{"say": "hi"}], 'q"': [1, 2]},
        {"Id": 5, "id": None, "a": {"b": 6}, "m": 7, "turns": [{"say": "a"}, {}], 'q"': [3, 4]},
    ]
    fields = {
        "upper": sl.Int("Id"),
        "either": sl.Int("id;Id"),
        "dotted": sl.Int("a.b"),
        "deep": sl.Int("m.x.y", default=-1),
        "says": sl.Json("turns.say"),
    }
    for more in ({}, {"quoted": sl.Array('q"')}):
        (batch,) = samples(data(jsonl(rows)), fields | more, batch_size=2)
        assert [batch[name].tolist() for name in list(fields)[:4]] == [
            [1, 5], [2, 5], [3, 6], [4, -1]
        ]  # fmt: skip
        assert batch["says"] == [["hi"], ["a", None]]
    assert batch["quoted"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (b'{"text": "open\n', "line 6 is not JSON"),
        (b'{"text": "a"} {"text": "b"}\n', r"line 6 is not JSON \(Extra data, at character 15\)"),
        (b'{"text": "caf\xe9"}\n', "line 6 is not UTF-8, at byte 14"),
        (b'["text"]\n', "line 6 is not an object"),
        (b"\0" * 600 + b"\n", "line 6 is not JSON"),
        (b'{"text": null}\n', "has no 'text'.* Line 6 lacks it.* has 'meta', 'n', 'text'"),
        (b'{"text": 5, "n": 0, "meta": 0}\n', "'a/3': its 'text' is not UTF-8 text: it is int 5"),
        (b'{"n": %b}\n' % (b"9" * 5000), "line 6 cannot be read: .*digits"),
        (b'{"meta": %b}\n' % (b"[" * 300 + b"]" * 300), "line 6 cannot be read: it nests"),
        (b'{"meta": %b}\n' % (b"[" * 10**5), "line 6 cannot be read: it nests"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_or_skipped(data, bad, words):
    dataset = data(b"\n" + jsonl(ROWS[:3]) + b" \r\n" + bad + b"\n" + jsonl(ROWS[3:]))
    with pytest.raises(sl.DataError, match=f"a.jsonl, .*{words}"):
        samples(dataset, shuffle=True)
    with sl.Loader(dataset, fields=FIELDS, batch_size=7, on_error="skip", device="cpu") as loader:
        (batch,) = loader
        assert batch["n"][batch["__valid__"]].tolist() == list(range(6))
        assert loader.stats()["skipped"] == 1


def test_a_cut_plain_file_says_so(data):
    with pytest.raises(sl.DataError, match=r"line 6 is not JSON.* may be cut short"):
        samples(data(CLEAN[:-9]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (json.dumps(ROWS).encode(), "is a JSON list"),
        (json.dumps(ROWS, indent=1).encode(), "is a JSON list"),
        (json.dumps(ROWS[0], indent=1).encode(), "is indented JSON"),
        (CLEAN.decode().encode("utf-16"), "is in UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "is a Git LFS pointer"),
        (CLEAN.replace(b"\n", b"\r"), "ends its lines with CR alone"),
        (b"<!doctype html>", "is a web page"),
        (b"\n \n", "No file holds a sample"),
        (b"", "No file holds a sample"),
        (b"[1]\n" + CLEAN, "line 1 is not an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_refused_as_such(data, content, words):
    with pytest.raises(sl.DataError, match=words):
        samples(data(content))


def test_a_line_may_be_far_longer_than_a_block_up_to_the_limit(data, monkeypatch):
    rows = [ROWS[0], ROWS[1] | {"text": "long " * 700_000}, ROWS[2]]
    assert values(data(jsonl(rows))) == rows
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2**21)
    with pytest.raises(sl.DataError, match=r"a\.jsonl has over 256 MiB in line 3,"):
        samples(data(b"\n" + jsonl(rows)))


def test_key_names_a_column_of_keys(data):
    rows = [{"m": {"id": "é/x"}, "n": 0}, {"m": {"id": 2**70}, "n": 1}, {"n": 2}]
    fields = {"n": sl.Int("n")}
    found = samples(data(jsonl(rows[:2]), key="m.id"), fields)
    assert [sample["__key__"] for sample in found] == ["é/x", str(2**70)]
    with pytest.raises(sl.DataError, match=r"line 3 has no 'm\.id', which key= names"):
        samples(data(jsonl(rows), key="m.id"), fields)
    with pytest.raises(sl.DataError, match=r"line 1 has dict .* as its key"):
        samples(data(jsonl(rows), key="m"), fields)


def test_no_two_readers_share_a_list_or_a_dict(data):
    def spoil(sample):
        return sample["meta"].pop("tags") and sample["tags"].pop(0) == "a"

    fields = {"meta": sl.Json("meta"), "tags": sl.Json("meta.tags")}
    stages = [sl.Map(lambda sample: sample | {"was_whole": spoil(sample)})]
    options = {"batch_size": 4, "repeats": 2, "batches_per_epoch": 3}
    batches = samples(data(CLEAN), fields, stages=stages, **options)
    assert np.concatenate([batch["was_whole"] for batch in batches]).tolist() == [True] * 12


_TEXT = st.text(max_size=6)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=5,
)


@given(_VALUES, _VALUES, st.booleans(), st.data())
def test_the_parser_agrees_with_python(wanted, other, escapes, data):
    good = jsonl([{"x": other, "é": wanted}], ensure_ascii=escapes)
    for line in (good, data.draw(mutated(good))):
        try:
            expected = json.loads(line.decode(errors="replace"))["é"]
        except (ValueError, KeyError, TypeError):
            expected = None
        for parser in (Parser(None), Parser(["é"])):
            documents, problems = parser.parse([line])
            if not any("UTF-8" in problem for problem in problems.values()):
                assert repr(parser.column(documents, ["é"])) == repr([expected])


@pytest.mark.parametrize("is_compiled", {False, lines.IS_COMPILED})
@pytest.mark.parametrize("count", [0, 1, 4096, 4097, 20_000])
def test_any_number_of_lines_is_found_with_or_without_a_compiler(monkeypatch, is_compiled, count):
    monkeypatch.setattr(lines, "IS_COMPILED", is_compiled)
    splitter = lines.Splitter()
    assert not splitter.feed([b"{"], is_last=False)
    found = splitter.feed([b"}\n{" * count, b"}"], is_last=True)
    assert found.starts.tolist() == list(range(0, 3 * count + 1, 3))
    assert found.sizes.tolist() == [3] * count + [2]


@given(st.lists(st.sampled_from([b"\n", b"\r\n", b" ", b"{}", b"x"])), st.integers(1, 9))
def test_lines_are_the_same_however_the_bytes_come(pieces, step):
    content, splitter, found = b"".join(pieces), lines.Splitter(), []
    for at in range(0, len(content) + step, step):
        some = splitter.feed([content[at : at + step]], is_last=at >= len(content))
        numbers = (some.rows + some.blanks).tolist()
        found += [(n, b"".join(some[row : row + 1].contents())) for row, n in enumerate(numbers)]
    assert found == [pair for pair in enumerate(content.splitlines(True)) if pair[1].strip()]


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("index", [True, False])
def test_a_value_of_the_wrong_type_is_named_by_its_line(tmp_path, index, key):
    (path := tmp_path / "a.jsonl").write_text('{"id": "x", "n": 1}\n\n{"id": "y", "n": [2]}\n')
    data = sl.jsonl(path, index=index, key=key)
    with pytest.raises(sl.DataError, match=r"a\.jsonl, line 3, sample '(a/1|y)': its 'n' is not"):
        list(sl.Loader(data, fields={"n": sl.Int("n")}, batch_size=2, device="cpu"))


def test_columns_and_bad_lines_keep_their_rows_in_a_long_batch(tmp_path):
    rows = [{"n": n} | ({"late": f"l{n}"} if 700 <= n < 1300 else {}) for n in range(2000)]
    text = [json.dumps(row) for row in rows]
    (path := tmp_path / "a.jsonl").write_text("\n".join(text))
    with sl.Loader(sl.jsonl(path), batch_size=2000, device="cpu") as loader:
        assert next(iter(loader))["late"] == [row.get("late") for row in rows]
    path.write_text("\n".join([*text[:1500], "{", *text[1500:]]))
    with pytest.raises(sl.DataError, match="line 1,501 is not JSON"):
        list(sl.Loader(sl.jsonl(path), batch_size=2001, device="cpu"))
