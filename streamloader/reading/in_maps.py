"""Gives samples that lie in mapped files, and are in memory already, without fetching them.

Finding that out takes a few steps for thousands of samples, where a fetch takes some for each read.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamloader.order.hashing import Ints
from streamloader.samples.table import Buffer, Samples
from streamloader.storage.files import File
from streamloader.storage.local.maps import mostly_in_memory

from .fetch import Located

_COLD_SECONDS = 1.0  # for which samples are fetched, once some were not in memory
_LONGEST_RUN = 64


class InMaps:
    """The maps of one stream's files, which its end lets go of."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self._buffers = np.empty(len(files), object)
        self._addresses = np.zeros(len(files), np.int64)
        self._cold_until = 0.0

    def samples(self, located: Located, numbers: Ints) -> Samples | None:
        """The samples where they lie, or None if they have to be fetched. It blocks."""
        if located.files or time.monotonic() < self._cold_until:
            return None
        for number in set(located.file.tolist()):
            file = self._files[number]
            if (mapping := file.trusted_map()) is None:
                return None
            if self._addresses[number] != mapping.address:
                self._buffers[number] = Buffer.of_map(mapping)
                self._addresses[number] = mapping.address
        # The page cache takes in and drops neighbours together, so the end of a run speaks for it.
        samples, is_last = located.samples, np.ones(len(numbers), bool)
        is_last[:-1] = (np.diff(numbers) != 1) | (np.diff(located.file) != 0)
        is_last[::_LONGEST_RUN] = True
        ends = (samples.offset + samples.size)[is_last].max(axis=1, initial=1)
        if not mostly_in_memory(self._addresses[located.file[is_last]] + ends - 1):
            self._cold_until = time.monotonic() + _COLD_SECONDS
            return None
        return replace(samples, buffer=self._buffers[located.file])
