from typing import Any

def read_struct(
    data: bytes | bytearray | memoryview, at: int, wanted: object, /
) -> tuple[dict[int, Any], int]: ...
