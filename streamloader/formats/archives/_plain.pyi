_Members = dict[str, tuple[int, int]]

def runs(
    data: bytes | memoryview, at: int, base: int, key: bytes | None, members: _Members, /
) -> tuple[list[tuple[bytes, int, _Members]], bytes, int, int, int] | None:
    """Takes the plain members from `at` on. Those with the latest run's `key` join its `members`.

    Gives the further runs, and the last member's name, start, offset and size; or None if there is
    no such member. `data` holds the tar's bytes from `base` on.
    """
