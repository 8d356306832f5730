"""Makes a CPU loader take the GPU's way through the image fields, with the host's kernels."""

import contextlib
import copy
from types import SimpleNamespace

import numpy as np

from streamloader.devices.cpu import CpuDevice
from streamloader.gpu.video.engines import Engines

from .stream_context import JUNK, HostStreamContext


class _Context(HostStreamContext):
    def copy(self, to, source, size):
        self.upload(to, self.download(source, size, np.dtype("u1")))


class _Memory:
    """As much of a `GroupMemory` as images use."""

    def __init__(self, context):
        self.context, self._leases = context, []

    def lease(self, size):
        values = np.full(size, JUNK, np.uint8)
        self._leases.append(values)
        return SimpleNamespace(values=values, block=SimpleNamespace(address=values.ctypes.data))

    def view(self, lease, shape, dtype, offset=0):
        return np.ndarray(shape, dtype, lease.values, offset)


def pretend(monkeypatch, has_nvdec=False, **options):
    @contextlib.contextmanager
    def context(device, batches):
        with contextlib.closing(_Context(**options)) as stream, contextlib.ExitStack() as stack:
            own = copy.copy(device)
            own.gpu = _Memory(stream)
            if has_nvdec:
                from .nvdec import HostSession

                own.nvdec = stack.enter_context(contextlib.closing(Engines(HostSession, 2**30)))
            yield own

    monkeypatch.setattr(CpuDevice, "context", context)
