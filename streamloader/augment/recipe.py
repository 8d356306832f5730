"""A field's operations, ready to be drawn from on the host or the device."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.gpu.augment.launch import Tables
from streamloader.gpu.augment.records import BRANCH, NO_FORK, STEP, STEP_VALUES, Kind

from . import drawing, erase, tree
from .operation import Operation, Target


class Recipe:
    """Making one raises if the operations do not go with the field, or with each other."""

    def __init__(self, operations: tuple[Operation, ...], target: Target) -> None:
        self.target = target
        self._root = tree.Chain([operation.chances(target) for operation in operations])
        # Up to the last that moves pixels. Recipes that agree in these draw the same warps.
        self.until_last_warp: tuple[Operation, ...] = ()
        has_erased = False
        for number, operation in enumerate(operations):
            if Kind.WARP in (kinds := tree.kinds(self._root.parts[number])):
                self.until_last_warp = operations[: number + 1]
            if has_erased and kinds - {Kind.ERASE}:
                name = type(operation).__name__
                raise ValueError(f"Erase follows normalisation, so put it after {name}.")
            has_erased |= Kind.ERASE in kinds
        self.moves_pixels = bool(self.until_last_warp)

    def steps(self, seed: int, width: int, height: int) -> list[tree.Step]:
        """What is done to the image that has this seed, and this size once it is cropped."""
        return drawing.draw(self._root, seed, width, height)

    def matrices(self, seed: int, width: int, height: int) -> list[tuple[float, ...]]:
        """The warps among those steps, in order, for masks and boxes to follow.

        Each is Pillow's (a, b, c, d, e, f): its output at (x, y) shows its input at
        (ax + by + c, dx + ey + f), where the first pixel's middle is (0.5, 0.5).
        """
        steps = self.steps(seed, width, height) if self.moves_pixels else []
        return [values[:6] for kind, values in steps if kind == Kind.WARP]

    def tables(self, levels: NDArray[Any], channels_last: bool) -> Tables:
        """Its form for the kernels. `levels` has the output for each channel's 256 levels."""
        branches: list[tuple[float, int, int, int]] = []
        steps: list[tree.Step] = []
        firsts = {}
        for leaf in dict.fromkeys(tree.picks(self._root)):
            firsts[leaf] = len(steps)
            steps += leaf.steps

        def fork(node: tree.Node, then: int) -> int:
            if isinstance(node, tree.Chain):
                return functools.reduce(lambda at, part: fork(part, at), node.parts[::-1], then)
            if isinstance(node, tree.Pick):
                own = [(1.0, firsts[node], len(node.steps), then)]
            else:
                parts = zip(node.parts, node.until, strict=True)
                own = [(until, 0, 0, fork(part, then)) for part, until in parts]
            branches.extend(own)
            return len(branches) - len(own)

        start = fork(self._root, NO_FORK)
        padded = [(kind, values + (0,) * (STEP_VALUES - len(values))) for kind, values in steps]
        noise = [] if levels.itemsize == 1 else [erase.noise(self.target.dtype)]
        return Tables(
            np.array(branches, BRANCH),
            start,
            np.array(padded, STEP),
            tree.most_steps(self._root),
            np.concatenate([erase.bits(levels).ravel(), *noise]).astype(np.uint32),
            levels.itemsize,
            len(levels),
            channels_last,
        )
