"""The `Audio` field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamloader.devices.device import DeviceContext
from streamloader.fields.column import BatchSlots, ColumnBuilder, slot_count
from streamloader.fields.field import Field
from streamloader.gpu.device.kernels import Program, in_folders

from .options import AudioOptions


@dataclass(frozen=True)
class Audio(AudioOptions):
    """Sound, as a float32 array of (N, samples) that is padded with zeros.

    The column `<name>_lengths` gives each clip's own samples. It reads WAV, FLAC, MP3, Opus,
    Vorbis, AAC, AIFF, SPHERE and the sound of MP4, Matroska and WebM. It needs the extra `audio`.

    Args:
        rate: The samples in a second. A file of another rate is resampled.
        channels: 1 takes the mean of a file's channels. More give (N, channels, samples), of files
            that have just so many, or one, which is repeated.
        seconds: Takes only so much of a longer file, by seeking.
        clip: Which part that is: `"random"`, by the sample's seed, or `"center"`.
        like: Another `Audio` field. This one takes the same part, if their files are equally long.
        pad: True pads to the longest in the batch. An int pads to so many samples, and a longer
            clip is an error.
        max_seconds: Without `seconds`, a longer file is an error.
        default: None gives a sample with no sound a clip of length 0.
    """

    is_media = size_varies = True

    def outputs(self, name: str) -> list[str]:
        return [name, f"{name}_lengths"]

    def kernels(self) -> Program:
        return in_folders("device")

    def decoded_bytes(self, encoded: int, samples: int, fields: Mapping[str, Field]) -> int:
        return 0 if self.pad is True else 4 * samples * self.channels * self.pad

    def length(self, data: bytes | None) -> int:
        """The samples in a file's clip, by its header. Raises `BadMedia`."""
        from .clips import clip_length

        return 0 if data is None else clip_length(self, data)

    def builder(
        self,
        name: str,
        context: DeviceContext,
        batches: Sequence[BatchSlots],
        needed: Mapping[str, ColumnBuilder],
    ) -> ColumnBuilder:
        from .builder import AudioBuilder  # which imports the extra's packages

        return AudioBuilder(name, self, slot_count(batches), context)
