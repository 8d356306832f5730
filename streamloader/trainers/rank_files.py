"""A loader's state in a checkpoint's folder. Each process has a file, so none waits for another."""

import json
from pathlib import Path
from typing import Any


def save(state: dict[str, Any], folder: str, name: str, process: int) -> None:
    path = _path(folder, name, process)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(state))
    partial.replace(path)


def load(folder: str, name: str, process: int) -> dict[str, Any] | None:
    """This process's state; or the first's, if its own is missing or is left from another step."""
    paths = (_path(folder, name, number) for number in (0, process))
    states = [json.loads(path.read_text()) for path in paths if path.exists()]
    if not states:
        return None
    first, own = states[0], states[-1]
    is_current = not own["level"] or all(own[key] == first[key] for key in ("epoch", "batch"))
    return dict(own if is_current else first)


def _path(folder: str, name: str, process: int) -> Path:
    return Path(folder, f"{name}_{process}.json")
