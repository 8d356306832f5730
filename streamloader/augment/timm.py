"""timm's RandAugment, whose operations, magnitudes and chances all differ from torchvision's."""

import re
import statistics
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

from streamloader.gpu.augment.records import Kind, Rounding
from streamloader.runtime import arguments

from . import tree, warps
from .operation import Operation, Target
from .warps import Fill, Interpolation, X, Y

MAX_OPERATIONS = 64

_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_SETTING = re.compile(r"(m|n|mmax|inc)(\d{1,3})|(p|mstd)(\d{1,9}(?:\.\d*)?)")
_UNIFORM_ABOVE = 100  # an mstd that stands for any magnitude up to m
_MAGNITUDES = 1024  # that stand for their distribution


@dataclass(frozen=True)
class TimmRandAugment(Operation):
    """What `RandAugment.from_timm` makes.

    Args:
        config: `"rand"`, and any of timm's settings `m`, `n`, `p`, `mstd`, `mmax` and `inc`.
        interpolation: By default, that of the field.
        fill: By default, the field's `mean` as a colour, or 128 without one.
    """

    config: str
    _: KW_ONLY
    interpolation: Interpolation | None = None
    fill: Fill | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _settings(self.config)
        arguments.choice("interpolation", self.interpolation, (None, *warps.INTERPOLATIONS))
        if self.fill is not None:
            self._set("fill", warps.checked_fill(self.fill))

    def _tree(self, target: Target) -> tree.Node:
        settings = _settings(self.config)
        shares = [min(max(m, 0), settings["mmax"] or 10) / 10 for m in _magnitudes(settings)]
        signed = [sign * share for share in shares for sign in (1, -1)]
        bits, levels = [int(x * 4) for x in shares], [min(int(x * 256), 256) for x in shares]
        factors = [x * 1.8 + 0.1 for x in shares]
        if settings["inc"]:
            bits, levels = [4 - n for n in bits], [256 - level for level in levels]
            factors = [max(0.1, 1 + x * 0.9) for x in signed]
        enhancements = Kind.SATURATION, Kind.CONTRAST, Kind.BRIGHTNESS, Kind.SHARPNESS
        slopes, shifts = [x * 0.3 for x in signed], [x * 0.45 for x in signed]
        about_middle, about_corner = self._warp(target, None), self._warp(target, (0, 0))
        operations: list[tree.Node] = [
            tree.step(Kind.AUTOCONTRAST),
            tree.step(Kind.EQUALIZE),
            tree.step(Kind.SOLARIZE, 0),
            tree.pick(Kind.POSTERIZE, [min(max(n, 0), 8) for n in bits]),
            tree.pick(Kind.SOLARIZE, levels),
            tree.pick(Kind.SOLARIZE_ADD, [min(int(x * 110), 128) for x in shares]),
            *(tree.pick(kind, factors) for kind in enhancements),
            tree.Chain([warps.rotation(x * 30 for x in signed), about_middle]),
        ]
        for axis in (X, Y):
            shift = warps.shift_by_shares(axis, shifts, Rounding.UNROUNDED)
            operations += [
                tree.Chain([factor, about_corner])
                for factor in (warps.shearing(axis, slopes), shift)
            ]
        return tree.Chain([tree.maybe(settings["p"], tree.one_of(operations))] * int(settings["n"]))

    def _warp(self, target: Target, centre: tuple[float, float] | None) -> tree.Pick:
        fill = self.fill
        if fill is None:
            fill = [round(255 * max(mean, 0)) for mean in target.mean or (0.5,)]
            fill = fill * (3 // len(fill))
        usual = "bilinear" if target.interpolation == "bilinear" else "bicubic"
        return warps.warp(self.interpolation or usual, fill, target, centre)


def _settings(config: str) -> dict[str, float]:
    if not isinstance(config, str):
        raise TypeError(f'config must be text like "rand-m9-mstd0.5-inc1", not {config!r}.')
    first, *parts = config.split("-")
    if first != "rand":
        raise ValueError(f'config must be like "rand-m9-mstd0.5-inc1", not {config!r}.')
    settings = dict(_DEFAULTS)
    for part in parts:
        if not (match := _SETTING.fullmatch(part)):
            raise ValueError(
                f"{config!r} has the setting {part!r}. Those that are known are m, n, mmax and "
                "inc with a whole number, and p and mstd with any number."
            )
        settings[match[1] or match[3]] = float(match[2] or match[4])
    if settings["p"] > 1 or settings["n"] > MAX_OPERATIONS:
        raise ValueError(f"In {config!r}, p must be at most 1, and n at most {MAX_OPERATIONS}.")
    return settings


def _magnitudes(settings: dict[str, float]) -> Iterable[float]:
    if not settings["mstd"]:
        return [settings["m"]]
    if settings["mstd"] > _UNIFORM_ABOVE:
        return tree.spread(0, settings["m"], _MAGNITUDES)
    normal = statistics.NormalDist(settings["m"], settings["mstd"])
    return map(normal.inv_cdf, tree.spread(0, 1, _MAGNITUDES))
