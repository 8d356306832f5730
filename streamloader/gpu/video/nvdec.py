"""A session on a card's NVDEC, through the library that comes with NVIDIA's driver."""

import functools
import logging

from streamloader.gpu.device import cards, driver
from streamloader.gpu.device.cuda_stream import CudaStreamContext

from .engines import Engines
from .records import Bitstream

try:
    from . import _nvdec

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False

log = logging.getLogger("streamloader")

_NAP = 1500  # microseconds between looks at a frame that is being decoded


def engines(card: int, budget: int) -> Engines | None:
    """None where the library is missing, as in a container without the capability `video`."""
    if IS_COMPILED and _nvdec.load():
        return Engines(functools.partial(NvdecSession, card), budget)
    log.warning(
        "Videos are decoded on the CPU, since %s.",
        "the driver's libnvcuvid.so.1 is missing. In a container, add video to "
        "NVIDIA_DRIVER_CAPABILITIES"
        if IS_COMPILED
        else "streamloader was installed without a C compiler",
    )
    return None


class NvdecSession:
    """The `Session` of a card. It has a decoder for each codec and depth that it has met."""

    def __init__(self, card: int) -> None:
        self._card = card
        self.begin()
        self.context = CudaStreamContext(None)
        self._decoders: dict[tuple[int, int], object] = {}

    def begin(self) -> None:
        cards.use(self._card)

    def decode(self, clip: Bitstream, frames: int) -> bool:
        kind, size = clip.form[:2], clip.form[2:4]
        if kind not in self._decoders:
            self._decoders[kind] = _nvdec.decoder(*kind)
        with self.context.current():
            stream = self.context.stream.ptr
            return _nvdec.decode(
                self._decoders[kind], size, clip.content, clip.packets, frames, stream, _NAP
            )

    def settle(self) -> None:
        self.context.settle()

    def close(self) -> None:
        with cards.made_current(self._card), driver.held_up():
            while self._decoders:
                _nvdec.close(self._decoders.popitem()[1])
            self.context.close()
