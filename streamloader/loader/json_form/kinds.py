"""What a pipeline can name. Each entry is a public constructor's arguments, by their names."""

import dataclasses
import sys
import typing
from collections.abc import Callable, Iterator

from streamloader import augment
from streamloader.batching.pooled.by_length import ByLength
from streamloader.batching.pooled.pack import Pack
from streamloader.fields.field import field_kinds
from streamloader.sources.dataset import Dataset, Leaf, Subset
from streamloader.sources.given_urls import GivenUrls
from streamloader.stages.kinds import Stage

FORMAT, VERSION = "streamloader-pipeline", 2

# A kind of dataset is a `Leaf` beside its constructor, whose name is the class's in lower case.
# The constructor's export from the package has imported both.
CONSTRUCTORS: dict[type, Callable[..., Dataset]] = {
    kind: getattr(sys.modules[kind.__module__], kind.__name__.lower())
    for kind in Leaf.__subclasses__()
    if kind.__module__.startswith("streamloader.") and kind is not Subset
}
DATASETS = {make.__name__: make for make in CONSTRUCTORS.values()}
BATCHING = {kind.__name__: kind for kind in (ByLength, Pack)}
FIELDS = field_kinds()
OPERATIONS = {name: getattr(augment, name) for name in augment.__all__ if name != "Operation"}
STAGES = {kind.__name__: kind for kind in typing.get_args(Stage)}


def texts(value: object) -> Iterator[str]:
    """Every string in a dataset's settings, with URLs expanded, so that none is overlooked."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, GivenUrls):
        yield from value.expanded
    elif isinstance(value, dict):
        yield from texts(list(value.items()))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from texts(item)
    elif isinstance(value, Dataset) and dataclasses.is_dataclass(value):
        yield from texts([getattr(value, f.name) for f in dataclasses.fields(value)])
