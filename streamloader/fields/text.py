"""The `Text` field."""

import codecs
from dataclasses import dataclass
from typing import Any

from streamloader.samples.table import Faults, Samples

from .field import ValueField


@dataclass(frozen=True)
class Text(ValueField):
    """UTF-8 text. The column is a list of `str`."""

    def decode(self, samples: Samples) -> tuple[list[Any], Faults]:
        return self.parsed(samples, _text, "UTF-8 text")


def _text(content: bytes) -> str:
    return content.removeprefix(codecs.BOM_UTF8).decode()
