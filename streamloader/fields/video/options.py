"""The arguments of a `Video` field, and their checks."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from streamloader.fields.column import ColumnBuilder
from streamloader.fields.image.field import Image
from streamloader.runtime import arguments
from streamloader.runtime.extras import require_extra

_MAX_FRAMES = 4096
_MAX_STRIDE = 2**20


@dataclass(frozen=True, kw_only=True)
class VideoOptions(Image):
    """Which frames to take. `Video` tells of each argument."""

    frames: int
    stride: int = 1
    fps: float | None = None
    clip: Literal["random", "center", "uniform"] = "center"
    times: bool = False

    def __post_init__(self) -> None:
        if self.buckets:
            raise ValueError("AspectBuckets is for Image. Give Video one height and width.")
        if self.size is None:
            raise ValueError("Video needs size=, the height and width of each frame.")
        for name in ("like", "background"):
            if getattr(self, name) is not None:
                raise ValueError(f"Video takes no {name}=.")
        super().__post_init__()
        self._set("frames", arguments.integer("frames", self.frames, 1, _MAX_FRAMES))
        self._set("stride", arguments.integer("stride", self.stride, 1, _MAX_STRIDE))
        arguments.choice("clip", self.clip, ("random", "center", "uniform"))
        arguments.choice("times", self.times, (False, True))
        if self.fps is not None:
            self._set("fps", arguments.real("fps", self.fps))
            if self.fps <= 0:
                raise ValueError(f"fps must be positive, not {self.fps}.")
            if self.stride != 1:
                raise ValueError("stride and fps both say how far apart frames are. Pass one.")
        if self.clip == "uniform" and (self.stride != 1 or self.fps):
            raise ValueError(
                'clip="uniform" spreads the frames over the video, so leave out stride and fps.'
            )
        require_extra("video", "sl.Video", "av")

    @abstractmethod
    def builder(self, *arguments: Any, **keywords: Any) -> ColumnBuilder: ...
