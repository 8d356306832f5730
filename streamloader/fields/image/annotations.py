"""The arguments of a `Boxes` field, and the JSON that it reads."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from streamloader.fields.field import REQUIRED, Field
from streamloader.formats import nesting
from streamloader.order.hashing import Ints
from streamloader.runtime import arguments

from .options import check_like

_MAX_COUNT = 2**20
_FARTHEST = 2**31  # that a corner may lie


@dataclass(frozen=True)
class BoxOptions(Field):
    """How to read boxes. `Boxes` tells of each argument."""

    _: KW_ONLY
    like: str = "image"
    format: Literal["xyxy", "xywh", "coco"] = "xyxy"
    count: int | None = None
    drawn_on: Literal["upright", "stored"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_like(self.like)
        arguments.choice("format", self.format, ("xyxy", "xywh", "coco"))
        arguments.choice("drawn_on", self.drawn_on, (None, "upright", "stored"))
        if self.count is not None:
            self._set("count", arguments.integer("count", self.count, 1, _MAX_COUNT))
        if self.default is not REQUIRED:
            if not isinstance(self.default, list | tuple) or self.default:
                raise ValueError(f"default can only be [], for no boxes, not {self.default!r}.")
            self._set("default", ())

    def parse(self, content: bytes) -> tuple[NDArray[np.float64], Ints]:
        """Rows of (x1, y1, x2, y2), and their labels. Raises ValueError for anything else."""
        document = nesting.load_json(content)
        given, named = _coco(document) if self.format == "coco" else _lists(document)
        if not given and not named:
            return np.empty((0, 4)), np.empty(0, np.int64)
        boxes, labels = _array(given), _array(named)
        if boxes.shape[1:] != (4,) or boxes.dtype.kind not in "if":
            raise ValueError("each box must be four numbers")
        if labels.shape != (len(boxes),) or labels.dtype.kind != "i":
            raise ValueError("each box must have one label, which is a whole number")
        if not np.abs(boxes := boxes.astype(np.float64)).max() < _FARTHEST:
            raise ValueError("a box has a number that is not finite, or far too large")
        if self.format != "xyxy":
            boxes[:, 2:] += boxes[:, :2]
        if (boxes[:, 2:] < boxes[:, :2]).any():
            hint = '. For widths and heights, pass format="xywh"' * (self.format == "xyxy")
            raise ValueError(f"a box ends before it begins{hint}")
        return boxes, labels


def _lists(document: Any) -> tuple[list[Any], Any]:
    if not isinstance(document, dict) or not isinstance(boxes := document.get("boxes"), list):
        raise ValueError('it has no list "boxes". For COCO\'s annotations, pass format="coco"')
    return boxes, document.get("labels", [0] * len(boxes))


def _coco(document: Any) -> tuple[list[Any], Any]:
    listed = document.get("annotations") if isinstance(document, dict) else document
    if not isinstance(listed, list) or not all(isinstance(one, dict) for one in listed):
        raise ValueError('it is no list of annotations, and has none as "annotations"')
    kept = [one for one in listed if not one.get("iscrowd")]
    return [one.get("bbox") for one in kept], [one.get("category_id") for one in kept]


def _array(values: Any) -> NDArray[Any]:
    try:
        return np.array(values)
    except ValueError:  # its rows differ in length
        return np.array(None)
