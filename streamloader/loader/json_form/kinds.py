"""What a pipeline can name. Each entry is a public constructor's arguments, by their names."""

import dataclasses
import typing
from collections.abc import Callable, Iterator

from streamloader.fields.field import Field
from streamloader.sources.arrays.dataset import arrays
from streamloader.sources.external.dataset import external
from streamloader.sources.files.dataset import files
from streamloader.sources.records.dataset import records
from streamloader.sources.shards.dataset import shards
from streamloader.sources.source import Dataset
from streamloader.stages.kinds import Stage

FORMAT, VERSION = "streamloader-pipeline", 1

DATASETS: dict[str, Callable[..., Dataset]] = {
    make.__name__: make for make in (shards, arrays, files, records, external)
}
FIELDS = {
    kind.__name__: kind for kind in Field.__subclasses__() if kind.__module__ == Field.__module__
}
STAGES = {kind.__name__: kind for kind in typing.get_args(Stage)}


def texts(value: object) -> Iterator[str]:
    """Every string in a dataset's settings, so that no URL is overlooked."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from texts(item)
    elif isinstance(value, Dataset) and dataclasses.is_dataclass(value):
        yield from texts([getattr(value, f.name) for f in dataclasses.fields(value)])
