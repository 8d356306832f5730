"""Finds columns by name or by path in an Arrow schema, and takes them out of nested arrays."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

FEATURES = b"huggingface"  # the key of the schema's metadata that has class names
NULL_TYPE = "null"  # of a column with no value at all, which a writer cannot give another


@dataclass(frozen=True)
class Column:
    """A column, or a part of a nested one."""

    name: str
    path: tuple[str, ...]  # the column's name, and those of the struct fields on the way down
    leaves: range  # the columns of the file that hold it; none if its folder does
    type: str  # in words that are the same however it was stored
    classes: tuple[str, ...] | None = field(compare=False)  # if it is a ClassLabel
    is_media: bool  # whether it is the bytes of Hugging Face's struct<bytes, path>

    @property
    def is_integer(self) -> bool:
        return self.type.startswith(("int", "uint"))


class Schema:
    """The columns of one or more files, and the types of those that their folders give."""

    def __init__(self, serialised: bytes, partitions: Mapping[str, str]) -> None:
        schema = pa.ipc.read_schema(pa.py_buffer(serialised))
        self._root = pa.struct(list(schema))
        self._partitions = partitions
        self.names: list[str] = list(dict.fromkeys([*schema.names, *partitions]))
        try:
            self._features = json.loads((schema.metadata or {})[FEATURES])["info"]["features"]
        except (ValueError, LookupError, TypeError, RecursionError):
            self._features = None

    def column(self, name: str) -> Column | None:
        """The column of that very name, or else the one at that path."""
        if (found := next(_matches(self._root, name, (), 0, 0), None)) is None:
            kind = self._partitions.get(name)
            return Column(name, (name,), range(0), kind, None, False) if kind else None
        path, first, kind, lists = found
        classes, (inner, more_lists) = _classes(self._features, path), items(kind)
        if is_media := _is_media(inner):
            path, first = (*path, "bytes"), first + inner.get_field_index("bytes")
            kind, lists = pa.binary(), lists + more_lists
        words = "list<" * lists + _words(kind) + ">" * lists
        return Column(name, path, range(first, first + leaf_count(kind)), words, classes, is_media)


def taken(array: Any, path: tuple[str, ...]) -> Any:
    """The part of a column at the rest of its `path`. Lists on the way stay lists."""
    if not path:
        return array
    array = stored(array)
    if not is_list(array.type):
        return taken(array.flatten()[array.type.get_field_index(path[0])], path[1:])
    array = array.cast(pa.large_list(array.type.value_field))
    inner = taken(array.values, path)
    return pa.LargeListArray.from_arrays(array.offsets, inner, mask=array.is_null())


def stored(array: Any) -> Any:
    """An array without its extension type."""
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def is_list(kind: Any) -> bool:
    kinds = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, kinds) and not isinstance(kind, pa.MapType)


def plain(kind: Any) -> Any:
    """A type without its extension or its dictionary."""
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if isinstance(kind, pa.DictionaryType) else kind


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_binary(kind: Any) -> bool:
    kinds = pa.binary(), pa.large_binary(), pa.binary_view()
    return kind in kinds or bool(pa.types.is_fixed_size_binary(kind))


def _matches(
    struct: Any, name: str, path: tuple[str, ...], first: int, lists: int
) -> Iterator[tuple[tuple[str, ...], int, Any, int]]:
    """Each way to read `name`: its path, first leaf, type, and how many lists it lies in."""
    inside = []
    for child in struct:
        kind, more_lists = items(child.type)
        if child.name == name:
            yield (*path, name), first, child.type, lists
        elif name.startswith(f"{child.name}.") and pa.types.is_struct(kind):
            rest = name.removeprefix(f"{child.name}.")
            inside.append(_matches(kind, rest, (*path, child.name), first, lists + more_lists))
        first += leaf_count(child.type)
    for matches in inside:
        yield from matches


def items(kind: Any) -> tuple[Any, int]:
    """The type inside any lists, and how many those are."""
    lists = 0
    while is_list(kind := plain(kind)):
        kind, lists = kind.value_type, lists + 1
    return kind, lists


def leaf_count(kind: Any) -> int:
    kind = plain(kind)
    return sum(leaf_count(kind.field(n).type) for n in range(kind.num_fields)) or 1


def _is_media(kind: Any) -> bool:
    return (
        pa.types.is_struct(kind)
        and sorted(child.name for child in kind) == ["bytes", "path"]
        and (is_binary(inner := kind.field("bytes").type) or inner == pa.null())
    )


def _words(kind: Any) -> str:
    if kind == pa.uuid():
        return "uuid"
    kind = plain(kind)
    if is_list(kind):
        return f"list<{_words(kind.value_type)}>"
    if pa.types.is_struct(kind):
        return f"struct<{', '.join(sorted(f'{f.name}: {_words(f.type)}' for f in kind))}>"
    if pa.types.is_map(kind):
        return f"map<{_words(kind.key_type)}, {_words(kind.item_type)}>"
    return "string" if is_text(kind) else "binary" if is_binary(kind) else str(kind)


def _classes(feature: Any, path: tuple[str, ...]) -> tuple[str, ...] | None:
    """The names of the ClassLabel at `path`, among Hugging Face's features."""
    if isinstance(feature, list):
        return _classes(feature[0], path) if feature else None
    if not isinstance(feature, dict):
        return None
    if not isinstance(feature.get("_type"), str):
        return _classes(feature.get(path[0]), path[1:]) if path else None
    if "feature" in feature:
        return _classes(feature["feature"], path)
    names = feature.get("names") if feature["_type"] == "ClassLabel" else None
    return tuple(map(str, names)) if isinstance(names, list) else None
