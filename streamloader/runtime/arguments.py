"""Checks on what users pass, with messages that say what was expected."""

import difflib
import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("kmgtp")
    for suffix, base in (("b", 1000), ("ib", 1024))
}


def choice(name: str, value: object, allowed: Sequence[object]) -> None:
    if any(type(value) is type(option) and value == option for option in allowed):
        return
    words = [option for option in allowed if isinstance(option, str)]
    close = difflib.get_close_matches(value, words, 1) if isinstance(value, str) else []
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.{hint}")


def integer(name: str, value: object, least: int, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an int, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}.")
    return int(value)


def real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}.")
    return float(value)


def byte_count(name: str, value: object) -> int:
    """A size in bytes, from an int or from text such as "2GiB"."""
    if not isinstance(value, str):
        return integer(name, value, 1)
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([a-z]*)\s*", value.lower())
    if not match or match[2] not in _UNITS:
        raise ValueError(f'{name} must be a number of bytes, or text like "2GiB", not {value!r}.')
    return integer(name, int(float(match[1]) * _UNITS[match[2]]), 1)


def several(name: str, value: Any, count: int) -> list[Any]:
    """A list of `count` values. One value stands for so many equal ones."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        more = f" or {count}" if count > 1 else ""
        raise ValueError(f"{name} must be one number{more}, not {value!r}.")
    return list(value)


def numeric_dtype(dtype: Any) -> np.dtype[Any]:
    name: Any = dtype_name(dtype) if str(dtype).startswith("torch.") else dtype
    try:
        found: np.dtype[Any] = np.dtype(name)
        if found.kind in "biufc":
            return found
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ValueError(f'dtype must be a numeric type of numpy, such as "int32", not {dtype!r}.')


def dtype_name(dtype: object) -> object:
    """The name of one of numpy's or PyTorch's types, which may be given in its place."""
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.")
