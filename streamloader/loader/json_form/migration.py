"""What earlier versions of the format meant by their arguments, and by those left out."""

from typing import Any

Entry = dict[str, Any]


def changes(version: int, kind: str, entry: Entry) -> Entry:
    """The arguments that make a dataset or field of `version` mean what it did."""
    if version == 1 and kind == "Image" and entry.get("exif", False) is False:
        return {"exif": "tiff"}
    if version == 1 and kind == "Mask":
        return {"fill": entry.get("fill", 0)}
    if version == 1 and kind == "arrays" and entry.get("dtype") and "offset" not in entry:
        return {"offset": 0}
    if version == 1 and kind == "files" and entry.get("file_list") is None:
        return {"hidden_folders": entry.get("hidden_folders", True)}
    return {}
