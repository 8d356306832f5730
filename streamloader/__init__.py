"""Streams training data from WebDataset shards, on disk and in S3, to the GPU."""

from .columns import copy_to, record_stream
from .errors import DataError
from .fields import Array, Auto, Bytes, Image, Int, Json, Mask, Text
from .loader import Loader
from .sources.arrays import arrays
from .sources.external import external
from .sources.files import files
from .sources.mix import mix
from .sources.records import records
from .sources.shards import shards
from .sources.source import Dataset
from .stages import Filter, Map, MapBatch, Normalize, OnDevice
from .storage.errors import StorageError
from .storage.settings import Storage

__all__ = [
    "Array",
    "Auto",
    "Bytes",
    "DataError",
    "Dataset",
    "Filter",
    "Image",
    "Int",
    "Json",
    "Loader",
    "Map",
    "MapBatch",
    "Mask",
    "Normalize",
    "OnDevice",
    "Storage",
    "StorageError",
    "Text",
    "arrays",
    "copy_to",
    "external",
    "files",
    "mix",
    "record_stream",
    "records",
    "shards",
]
