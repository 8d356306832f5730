from collections.abc import Callable
from typing import Any

from streamloader.order.hashing import Ints

def copy_into(destination: memoryview, addresses: Ints, sizes: Ints, /) -> int: ...
def copies(addresses: Ints, sizes: Ints, errors: str | None, /) -> list[Any]: ...
def map_copies(
    function: Callable[[bytes], Any], addresses: Ints, sizes: Ints, results: list[Any], /
) -> None: ...
