"""Lists a tree of local folders."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from streamloader.storage.errors import MissingError, StorageError
from streamloader.storage.naming.hidden import is_hidden

MAX_DEPTH = 256
# A few folders that each link twice to the next make more paths than can ever be listed.
MAX_WAYS = 4096

_Inode = tuple[int, int]  # with its device


class Folder(NamedTuple):
    """A folder, with the names of the files directly in it."""

    path: str  # below the root, with a slash at its end. The root's own is empty
    files: list[str]


def walk(root: str, enters: Callable[[str], bool] = lambda _: True) -> Iterator[Folder]:
    """Each folder from `root` down. Links are followed, but not in circles.

    One whose path `enters` refuses is given without its files and folders.
    """
    ways: Counter[_Inode] = Counter()
    waiting: list[tuple[str, tuple[_Inode, ...]]] = [("", ())]
    while waiting:
        path, ancestors = waiting.pop()
        folder = Folder(path, [])
        try:
            status = os.stat(root + path)
            if (inode := (status.st_dev, status.st_ino)) not in ancestors and enters(path):
                ways[inode] += 1
                _require_within_limits(root + path, len(ancestors), ways[inode])
                with os.scandir(root + path) as entries:
                    for entry in entries:
                        if entry.is_dir():
                            waiting.append((f"{path}{entry.name}/", (*ancestors, inode)))
                        else:
                            folder.files.append(entry.name)
        except StorageError:
            raise
        except (FileNotFoundError, NotADirectoryError):
            raise MissingError(f"{root}{path} is not a folder. Check the path.") from None
        except OSError as error:
            if not is_hidden(path):  # only its owner may list lost+found
                raise StorageError(f"{root}{path} cannot be listed: {error.strerror}.") from None
        yield folder


def _require_within_limits(folder: str, depth: int, ways: int) -> None:
    if depth > MAX_DEPTH:
        raise StorageError(f"{folder} lies over {MAX_DEPTH} folders deep, which is the limit.")
    if ways > MAX_WAYS:
        raise StorageError(
            f"Links lead to {os.path.realpath(folder)} in over {MAX_WAYS:,} ways, which is the "
            "limit. Remove some of them."
        )
