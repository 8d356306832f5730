"""Which files and folders are clutter that tools leave, and no part of any dataset."""

import re

# After the dot come the folders of macOS's zip files, Linux and Windows disks, and Synology's NAS.
_OF_SYSTEMS = r"\.|(?:__MACOSX|lost\+found|\$RECYCLE\.BIN|System Volume Information|@eaDir)(?:/|\Z)"
_OF_SPARK = r"_temporary/\d+/"  # where failed attempts leave second copies of their rows
_HIDDEN = re.compile(f"/(?:{_OF_SYSTEMS}|{_OF_SPARK})")


def is_hidden(path: str) -> bool:
    """Whether any part of a path is hidden. The path starts below the folder that was named."""
    return _HIDDEN.search(f"/{path}") is not None
