"""The operations that mix neighbouring pixels."""

from dataclasses import dataclass

from streamloader.gpu.augment.records import MAX_KERNEL_SIZE, Kind
from streamloader.runtime import arguments

from . import tree
from .colour import MAX_FACTOR
from .operation import Operation, Range, Target, checked_range, ends

_SIGMAS = 0.001, 100  # the kernel's sums have room for a box of 257 pixels


@dataclass(frozen=True)
class GaussianBlur(Operation):
    """Pillow's blur, or with a `kernel_size`, torchvision's to within one level.

    Args:
        kernel_size: An odd number of pixels.
        sigma: The standard deviation in pixels, which Pillow calls the radius, or a range.
    """

    kernel_size: int | None = None
    sigma: Range = (0.1, 2.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("sigma", checked_range("sigma", self.sigma, *_SIGMAS))
        if self.kernel_size is not None:
            size = arguments.integer("kernel_size", self.kernel_size, 1, MAX_KERNEL_SIZE)
            self._set("kernel_size", size)
            if size % 2 == 0:
                raise ValueError(f"kernel_size must be odd, not {size}.")

    def _tree(self, target: Target) -> tree.Node:
        sigmas = tree.spread(*ends(self.sigma))
        if self.kernel_size is None:
            return tree.pick(Kind.BOX_BLUR, sigmas)
        return tree.pick(Kind.KERNEL_BLUR, sigmas, self.kernel_size)


@dataclass(frozen=True)
class Sharpness(Operation):
    """Sharpens by a factor, or a range of them: 0 smooths, 1 changes nothing and 2 sharpens."""

    sharpness_factor: Range

    def __post_init__(self) -> None:
        super().__post_init__()
        span = checked_range("sharpness_factor", self.sharpness_factor, 0, MAX_FACTOR)
        self._set("sharpness_factor", span)

    def _tree(self, target: Target) -> tree.Node:
        return tree.pick(Kind.SHARPNESS, tree.spread(*ends(self.sharpness_factor)))
