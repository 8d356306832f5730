"""Streams training data from WebDataset shards, on disk and in S3, to the GPU."""

from .columns import copy_to, record_stream
from .errors import DataError
from .fields import Bytes, Image, Int, Json, Mask, Text
from .loader import Loader
from .sources.mix import mix
from .sources.shards import shards
from .sources.source import Dataset
from .stages import Filter, Map, MapBatch, Normalize, OnDevice
from .storage.errors import StorageError
from .storage.settings import Storage

__all__ = [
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
    "copy_to",
    "mix",
    "record_stream",
    "shards",
]
