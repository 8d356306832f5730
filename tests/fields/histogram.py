"""Two kinds of field that the package does not have, each made of nothing but the seam."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from streamloader.fields.column import slot_count
from streamloader.fields.field import Field, ValueField


@dataclass(frozen=True)
class Words(ValueField):
    """The words of a text."""

    def decode(self, samples):
        return self.parsed(samples, lambda content: content.decode("ascii").split(), "ASCII")


@dataclass(frozen=True)
class Histogram(Field):
    """How often a member's bytes fall in each of so many `bins`. It adds `<name>_total`."""

    _: KW_ONLY
    bins: int = 4

    def outputs(self, name):
        return [name, f"{name}_total"]

    def decoded_bytes(self, encoded, samples, fields):
        return 8 * self.bins * samples

    def builder(self, name, context, batches, needed):
        return _Builder(name, self, slot_count(batches))


class _Builder:
    def __init__(self, name, field, count):
        self._name, self._field = name, field
        self._counts = np.zeros((count, field.bins), np.int64)

    def fill(self, slots, samples):
        faults = {}
        for row, content in enumerate(samples.contents(self._field.selector)):
            values = np.frombuffer(content, np.uint8)
            self._counts[slots[row]] = np.histogram(values, self._field.bins, (0, 256))[0]
            if not content:
                faults[row] = samples.error(row, "it has no bytes to count.")
        return faults

    def finish(self, batch):
        counts = self._counts[batch.rows]
        return {self._name: counts, f"{self._name}_total": counts.sum(axis=1)}
