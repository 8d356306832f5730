"""The `Json` field."""

from dataclasses import dataclass
from typing import Any, ClassVar

from streamloader.formats import nesting
from streamloader.samples.table import Faults, Samples

from .field import ValueField


@dataclass(frozen=True)
class Json(ValueField):
    """A JSON document. The column is a list of its values."""

    holds_json: ClassVar[bool] = True

    def decode(self, samples: Samples) -> tuple[list[Any], Faults]:
        return self.parsed(samples, nesting.load_json, "JSON")

    def stays_a_list(self, column: list[Any]) -> bool:
        """Documents may be of any type, so only arrays that were put in their place are stacked."""
        return not any(hasattr(value, "__dlpack__") for value in column)
