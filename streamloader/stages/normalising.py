"""Runs `Normalize` on whatever the stages before it have made of an image column."""

from typing import Any

import numpy as np

from streamloader.devices.device import DeviceContext
from streamloader.fields.image.field import Image

from .kinds import Normalize, name_of

_OVERSHOOT = 8  # times white. Noise and jitter pass white a little, and another scale by far


def normalised(context: DeviceContext, stage: Normalize, field: Image, array: Any) -> Any:
    axes = _channel_axes(stage, field, tuple(array.shape))
    mean, std = (np.array(v, np.float32).reshape(axes) for v in (stage.mean, stage.std))
    return context.normalised(array, _white(context, stage, array), mean, std, stage.dtype)


def _white(context: DeviceContext, stage: Normalize, array: Any) -> float:
    """The value of full brightness, which is never guessed from values: a batch may be dark."""
    dtype = str(array.dtype).removeprefix("torch.")
    if stage.white is not None or dtype == "uint8":
        return stage.white or 255
    white = 255 if "int" in dtype else 1
    if 0 not in array.shape and (largest := context.largest(array)) > _OVERSHOOT * white:
        raise ValueError(
            f"{name_of(stage)} takes {dtype} to be from 0 to {white}, and the stage before it made "
            f"values up to {largest:.0f}. Say what full brightness is, as in "
            f"sl.Normalize(..., white={255 if white == 1 else 65535})."
        )
    return white


def _channel_axes(stage: Normalize, field: Image, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that lays a value on each channel, where the field or a permute has put them."""
    channels = max(np.size(stage.mean), np.size(stage.std))
    if channels == 1:
        return (-1,)
    places = [(-1,), (-1, 1, 1)] if field.layout == "NHWC" else [(-1, 1, 1), (-1,)]
    for axes in places:
        if len(shape) >= len(axes) and shape[-len(axes)] == channels:
            return axes
    raise ValueError(
        f"{name_of(stage)} has values for {channels} channels, and the stage before it made an "
        f"array of shape {shape}. The channels must be its last axis, or the third from last."
    )
