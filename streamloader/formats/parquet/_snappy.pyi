def step(
    source: memoryview, out: memoryview, history: bytes, element: tuple[int, int], /
) -> tuple[int, int, tuple[int, int]]:
    """The bytes that it used and made, and the unfinished element to go on with."""
