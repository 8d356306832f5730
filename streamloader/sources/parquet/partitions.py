"""Hive's partition columns, whose values are in the names of folders such as `lang=en/`."""

import itertools
import re
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from streamloader.sources import whole_files
from streamloader.storage.urls import WEB, scheme

Partition = dict[str, str | int | None]  # of one file, by column

_NULL = "__HIVE_DEFAULT_PARTITION__"
_FOLDER = re.compile(r"(?:^|(?<=/))([^/=]+)=([^/]*)/")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # so that "007" keeps its zeros


def partitions(urls: Sequence[str]) -> tuple[dict[str, str], list[Partition]]:
    """The type of each column, and each file's values. A column is of integers if all are."""
    texts = list(map(_texts, urls))
    types = {name: "int64" for own in texts for name in own}
    for own in texts:
        types |= {n: "string" for n, v in own.items() if v != _NULL and not _INTEGER.fullmatch(v)}

    def value(name: str, text: str) -> str | int | None:
        return None if text == _NULL else int(text) if types[name] == "int64" else text

    return types, [{name: value(name, text) for name, text in own.items()} for own in texts]


def stem(url: str) -> bytes:
    """What a file's keys begin with. Writers give each partition's files the same names."""
    folders = itertools.takewhile(_is_partition, reversed(_path(url).split("/")[:-1]))
    prefix = "".join(f"{folder}/" for folder in reversed(list(folders)))
    return prefix.encode(errors="surrogateescape") + whole_files.stem(url)


def _is_partition(folder: str) -> bool:
    return _FOLDER.fullmatch(f"{folder}/") is not None


def _path(url: str) -> str:
    return unquote(urlsplit(url).path) if scheme(url) in WEB else url


def _texts(url: str) -> dict[str, str]:
    if "=" not in url and "%" not in url:
        return {}
    return {unquote(name): unquote(text) for name, text in _FOLDER.findall(_path(url))}
