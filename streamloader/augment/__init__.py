"""Random operations for `Image(augment=[...])`. The CPU and the GPU both give Pillow's pixels."""

from .colour import Autocontrast, ColorJitter, Equalize, Grayscale, Invert, Posterize, Solarize
from .erase import Erase
from .filters import GaussianBlur, Sharpness
from .operation import OneOf, Operation
from .policies import AutoAugment, RandAugment, TrivialAugmentWide
from .timm import TimmRandAugment
from .warps import Affine, Rotate

__all__ = [
    "Affine",
    "AutoAugment",
    "Autocontrast",
    "ColorJitter",
    "Equalize",
    "Erase",
    "GaussianBlur",
    "Grayscale",
    "Invert",
    "OneOf",
    "Operation",
    "Posterize",
    "RandAugment",
    "Rotate",
    "Sharpness",
    "Solarize",
    "TimmRandAugment",
    "TrivialAugmentWide",
]
