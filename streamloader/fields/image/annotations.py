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
_LARGEST_EXACT = 2**53  # of whole numbers that are written as floats
_XYXY_ABS, _XYWH_ABS = 0, 1  # Detectron2's values of "bbox_mode"
_MISNAMED_LABELS = "label", "classes", "class_labels", "category", "categories", "category_ids"
_ONE_LABEL = "each box must have one label, which is a whole number"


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

    def parse(self, content: bytes, size: list[int]) -> tuple[NDArray[np.float64], Ints]:
        """Rows of (x1, y1, x2, y2) and their labels, for a picture of that width and height.

        Raises ValueError for anything else.
        """
        document = nesting.load_json(content)
        if self.format == "coco":
            given, named, has_sides = _coco(document)
        else:
            (given, named), has_sides = _lists(document), [self.format == "xywh"]
        if not given and not named:
            return np.empty((0, 4)), np.empty(0, np.int64)
        boxes, labels = _corners(given, has_sides), _labels(named)
        if labels.shape != (len(boxes),):
            raise ValueError(_ONE_LABEL)
        if (boxes[:, 2:] < boxes[:, :2]).any():
            hint = '. For widths and heights, pass format="xywh"' * (self.format == "xyxy")
            raise ValueError(f"a box ends before it begins{hint}")
        if len(boxes) > (self.count or len(boxes)):
            raise ValueError(f"it has {len(boxes):,}, which is over count={self.count}. Raise that")
        _check_size(document, size)
        return boxes, labels


def _lists(document: Any) -> tuple[list[Any], Any]:
    if not isinstance(document, dict) or not isinstance(boxes := document.get("boxes"), list):
        raise ValueError('it has no list "boxes". For COCO\'s annotations, pass format="coco"')
    if document.get("labels") is not None:
        return boxes, document["labels"]
    for name in _MISNAMED_LABELS if boxes else ():
        if isinstance(document.get(name), list):
            raise ValueError(f'it has "{name}" and no "labels". Rename that in sl.Map')
    return boxes, [0] * len(boxes)


def _coco(document: Any) -> tuple[list[Any], Any, list[bool]]:
    """The boxes, their labels, and whether each has a width and a height for its second corner."""
    listed = document.get("annotations") if isinstance(document, dict) else document
    if not isinstance(listed, list) or not all(isinstance(one, dict) for one in listed):
        raise ValueError('it is no list of annotations, and has none as "annotations"')
    if len({str(one["image_id"]) for one in listed if "image_id" in one}) > 1:
        raise ValueError('it has more than one "image_id". Store each picture\'s own annotations')
    kept = [one for one in listed if one.get("iscrowd") in (None, 0, "0")]
    if not all("bbox" in one and "category_id" in one for one in kept):
        raise ValueError('each annotation must have a "bbox" and a "category_id"')
    modes = [one.get("bbox_mode", _XYWH_ABS) for one in kept]
    if not all(mode in (_XYXY_ABS, _XYWH_ABS) for mode in modes):
        raise ValueError('a "bbox_mode" is neither 0 nor 1. Convert its box in sl.Map')
    has_sides = [mode == _XYWH_ABS for mode in modes]
    return [one["bbox"] for one in kept], [one["category_id"] for one in kept], has_sides


def _corners(given: list[Any], has_sides: list[bool]) -> NDArray[np.float64]:
    boxes = _array(given)
    if boxes.shape[1:] != (4,) or boxes.dtype.kind not in "if":
        raise ValueError("each box must be four numbers")
    boxes = boxes.astype(np.float64)
    if not (farthest := np.abs(boxes).max()) < _FARTHEST:
        raise ValueError("a box has a number that is not finite, or far too large")
    if farthest <= 1 and (boxes % 1).any():
        raise ValueError(
            "no number is over 1, so they seem to be shares of the sides. Scale them to pixels in "
            "sl.Map"
        )
    boxes[:, 2:] += boxes[:, :2] * np.reshape(has_sides, (-1, 1))
    return boxes


def _labels(named: Any) -> Ints:
    labels = _array(named)
    is_exact = labels.dtype.kind == "f" and (np.abs(labels) <= _LARGEST_EXACT).all()
    if not (labels.dtype.kind == "i" or (is_exact and not (labels % 1).any())):
        raise ValueError(_ONE_LABEL)
    return labels.astype(np.int64)


def _check_size(document: Any, size: list[int]) -> None:
    """Raises if it states another size, as it does where only the pictures were scaled."""
    if not isinstance(document, dict):
        return
    images = document.get("images")
    only = images[0] if isinstance(images, list) and len(images) == 1 else None
    for entry in (document, document.get("image"), only):
        stated = [entry.get("width"), entry.get("height")] if isinstance(entry, dict) else [None]
        # In either order, since the picture may have been turned.
        if all(isinstance(side, int) and side > 0 for side in stated) and set(stated) != set(size):
            raise ValueError(
                "they are for a picture of {} x {} pixels, and its image is {} x {}. Scale them, "
                'and that "width" and "height", in sl.Map'.format(*stated, *size)
            )


def _array(values: Any) -> NDArray[Any]:
    try:
        return np.array(values)
    except ValueError:  # its rows differ in length
        return np.array(None)
