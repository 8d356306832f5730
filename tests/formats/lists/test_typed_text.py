"""Typed files become the text that was typed, or an error that names them."""

import gzip
import time

import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from streamloader.formats import counts
from streamloader.formats.lists.typed_text import BadText, lines_of, text_of
from streamloader.formats.records import tfrecord

NOT_TEXT = [
    b"a.jpg 0\n\x81\x8d.jpg 1\n",
    gzip.compress(b"a.jpg 0\n", mtime=0),
    "a.jpg 0\n".encode("utf-16")[:-1],
    "a.jpg 0\n".encode("utf-16-le"),
    "a.jpg 0\n".encode("utf-32"),
]

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")) | st.text(
    "aZ0 ./,\n\x1b\x7f\x85\xa0ÃÂ©é€“¿ßÿþ中я😀\u0301"
)


@seed(0)
@settings(max_examples=500, deadline=None)
@given(texts, st.sampled_from([1, 1, 300]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
@example("", 1, "utf-8-sig")
@example("# coding: cp1252\né.jpg 0", 1, "utf-8")
@example("+/v8é", 1, "utf-8")
def test_unicode_is_never_read_as_something_else(text, repeats, encoding):
    assert text_of((text * repeats).encode(encoding)) == text * repeats


def test_every_letter_of_windows_1252_is_read():
    for letter in bytes(range(128, 256)).decode("cp1252", "ignore"):
        assert text_of(f"{letter}.jpg 0".encode("cp1252")) == f"{letter}.jpg 0"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_one_accent_at_the_end_of_a_million_lines(encoding):
    text = "train/0001.jpg 0\n" * 10**6 + "café.jpg 1\nz.jpg 2\n"
    content, start = text.encode(encoding), time.process_time()
    is_right = text_of(content) == text
    assert is_right and time.process_time() - start < 2


def test_lines_end_only_at_line_ends():
    assert lines_of("a\r\n\r b\x0cc\u2028d \ne".encode()) == [
        (1, "a"),
        (3, "b\x0cc\u2028d"),
        (4, "e"),
    ]


@pytest.mark.parametrize("content", NOT_TEXT, ids=range(len(NOT_TEXT)))
def test_other_bytes_are_refused(content):
    with pytest.raises(BadText, match="is not text in UTF-8"):
        text_of(content)
    with pytest.raises(counts.BadCounts, match=r"^is not text in UTF-8"):
        counts.parse(content)
    with pytest.raises(tfrecord.BadRecord, match="is not DALI's index"):
        tfrecord.parse_index(content, 16)
