"""The callback that Lightning finds by itself, through the entry points in pyproject.toml."""

import functools
import importlib
from typing import Any

from .callback import LoaderCallback


def for_lightning() -> LoaderCallback:
    return _callback("lightning.pytorch")


def for_pytorch_lightning() -> LoaderCallback:
    return _callback("pytorch_lightning")


def _callback(package: str) -> LoaderCallback:
    return _kind(package)()


@functools.cache
def _kind(package: str) -> type[LoaderCallback]:
    """The two packages are the same code, but each takes only callbacks of its own."""

    def __reduce__(self: LoaderCallback) -> tuple[Any, ...]:  # for strategies that spawn
        return _callback, (package,)

    bases = LoaderCallback, importlib.import_module(package).Callback
    return type("StreamloaderCallback", bases, {"__reduce__": __reduce__, "__module__": __name__})
