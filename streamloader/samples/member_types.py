"""The types of members that come from tables, whose bytes are values and not files."""

import enum
import json
import math
import pickle
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np

from streamloader.formats import nesting, npy

if TYPE_CHECKING:
    from _typeshed import SupportsGetItem


@dataclass(frozen=True)
class Numbers:
    """Items in C order, with no header. A first side of -1 follows from each member's size."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()

    def header(self, size: int) -> npy.Header:
        """The type and shape of a member of `size` bytes."""
        if self.shape[:1] != (-1,):
            return npy.Header(self.dtype, self.shape)
        inner = self.shape[1:]
        return npy.Header(self.dtype, (size // (self.dtype.itemsize * math.prod(inner)), *inner))


class Encoding(enum.Enum):
    """How a member's bytes hold its value."""

    TEXT = enum.auto()  # a string, in UTF-8
    JSON = enum.auto()  # any value, as a JSON document
    PICKLE = enum.auto()  # any value, which this process itself has pickled


@dataclass(frozen=True, eq=False)
class Held:
    """Python values that a source has made already. A member begins with an int64 index among them.

    The rest of it only stands for the value's memory. Readers get what `values` gives, so that must
    not give the same list or dict twice.
    """

    values: "SupportsGetItem[int, Any]"
    is_text: bool = False  # whether they are known to be strings, all of them


INDEX_BYTES = 8

MemberType = Numbers | Encoding | Held


def value_of(kind: MemberType, content: bytes) -> Any:
    """A member's Python value, given its bytes. Raises ValueError for bad text or JSON."""
    if isinstance(kind, Numbers):
        array = np.frombuffer(content, kind.dtype).reshape(kind.shape)
        return array.copy() if kind.shape else array.item()
    if isinstance(kind, Held):
        return kind.values[int.from_bytes(content[:INDEX_BYTES], "little")]
    if kind is Encoding.TEXT:
        return content.decode()
    return nesting.load_json(content) if kind is Encoding.JSON else pickle.loads(content)


def as_file(value: object) -> bytes:
    """A value as the file that a tar would hold: text or JSON. Dates and the like become text."""

    def plain(value: object) -> object:
        if not isinstance(value, Decimal):
            return str(value)
        return int(value) if value == value.to_integral_value() else float(value)

    if not isinstance(value, list | dict | int | float):
        value = plain(value)
    text = value if isinstance(value, str) else json.dumps(value, default=plain, skipkeys=True)
    return text.encode(errors="surrogatepass")


def described(value: object) -> str:
    """What a value is, for an error that says what it is not."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype} of shape {value.shape}"
    return f"{type(value).__name__} {value!r:.40}"
