"""What earlier versions of the format meant by the arguments that they leave out."""

from typing import Any

Entry = dict[str, Any]


def current(version: int, kind: str, entry: Entry) -> Entry:
    """The arguments of a dataset or field, with the defaults of `version` that have changed."""
    if version == 1 and kind == "Image":
        return {"exif": False} | entry
    if version == 1 and kind == "arrays" and entry.get("dtype") is not None:
        return {"offset": 0} | entry
    return entry
