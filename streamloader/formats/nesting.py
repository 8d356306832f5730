"""A limit on how deep documents nest, so that whatever copies or pickles one has stack enough."""

import gc
import json
from typing import Any

MAX_DEPTH = 200

_CONTAINERS = frozenset((list, dict, tuple))
TOO_DEEP = f"it nests more than {MAX_DEPTH} deep, which is the limit"


def check(value: Any) -> None:
    """Raises ValueError if its lists and dicts nest too deep."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (containers := [item for item in level if type(item) in _CONTAINERS]):
            return
        level = gc.get_referents(*containers)  # all their items, in one call
    raise ValueError(TOO_DEEP)


def load_json(text: bytes | str, **options: Any) -> Any:
    """`json.loads`, within the limit."""
    try:
        value = json.loads(text, **options)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if len(text) > 2 * MAX_DEPTH:
        content = text.encode(errors="replace") if isinstance(text, str) else text
        if content.count(b"[") + content.count(b"{") > MAX_DEPTH:
            check(value)
    return value
