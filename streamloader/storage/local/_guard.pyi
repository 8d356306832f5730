def arm() -> None:
    """Puts the handler of SIGBUS in front of any other, if a map is being watched."""

def watch(address: int, size: int, path: bytes, /) -> object:
    """Makes a fault in this map survivable, until the result is given to `unwatch`."""

def unwatch(watch: object, /) -> None: ...
def faulted(watch: object, /) -> bool:
    """Whether the map has been replaced by zeros."""

def doubtful(watches: list[object], /) -> list[tuple[int, bytes]]:
    """The place and the file's stamp of each that has faulted, or whose stamp is not trusted."""

def trust(watch: object, stamp: bytes, /) -> None: ...
