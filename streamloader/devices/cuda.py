"""Batches in a GPU's memory."""

import contextlib
import importlib
import math
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from streamloader.fields.field import Array, Image
from streamloader.fields.image.cuda_canvas import CudaCanvas
from streamloader.fields.image.pillow_pool import PillowPool
from streamloader.gpu.device import kernels
from streamloader.gpu.device.pack import pack
from streamloader.gpu.device.stream_context import CudaStreamContext, load_kernels
from streamloader.gpu.device.uploader import Uploader
from streamloader.gpu.image.normalise import normalise
from streamloader.gpu.output import arrays, handoff, small_arrays
from streamloader.order.hashing import Ints
from streamloader.pipeline.settings import Settings
from streamloader.runtime.threads import Threads

from . import frameworks
from .device import BatchSlots

_MAX_COPIERS = 6
_PREFETCH_SHARE = 40  # of the card's memory, one part in so many
_SHORTEST_PACKED_ROW = 1024  # a shorter one would go up with too much of its neighbours
_NVTX_COLOUR = 0xFF2A78D6
_KERNELS = ((Image, kernels.in_folders("jpeg", "image")), (Array, kernels.in_folders("device")))


class CudaDevice:
    lanes = 3
    samples_together = 2048

    def __init__(self, device: int, settings: Settings, threads: int) -> None:
        self.name = f"cuda:{device}"
        self.device, self.settings = device, settings
        self.torch = importlib.import_module("torch") if settings.output == "torch" else None
        self.counts: Counter[str] = Counter()
        self.pillow = PillowPool(threads)
        copiers = min(max(threads * 2 // 3, 1), _MAX_COPIERS)
        self._copiers = Threads(copiers, "streamloader-upload")
        fields = (settings.fields or {}).values()
        needed = [stages for kind, stages in _KERNELS if any(isinstance(f, kind) for f in fields)]
        with cupy.cuda.Device(device):
            self.prefetch_bytes = cupy.cuda.runtime.memGetInfo()[1] // _PREFETCH_SHARE
            self.pool = handoff.OutputPool(device, self.prefetch_bytes)
            uploader = Uploader(device, self._copiers, copiers) if needed else None
            self._idle = deque(CudaStreamContext(uploader) for _ in range(self.lanes))
            for stages in needed:
                load_kernels(stages, device)

    @contextlib.contextmanager
    def workbench(self, batches: int) -> Iterator["_Workbench"]:
        cupy.cuda.runtime.setDevice(self.device)
        lane = self._idle.pop()
        try:
            with contextlib.closing((bench := _Workbench(self, lane, batches)).tray):
                yield bench
        finally:
            lane.settle()
            self._idle.append(lane)

    def mark(self, stage: str) -> "_Range":
        return _Range(f"streamloader: {stage}")

    def abandon(self) -> None:
        self.pillow.close()

    def close(self) -> None:
        self._copiers.shutdown()
        with cupy.cuda.Device(self.device):
            while self._idle:
                self._idle.pop().close()
            self.pool.close()


class _Range:
    """Not push and pop: the event loop's stages overlap on one thread."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._started = cupy.cuda.nvtx.RangeStart(self._name, _NVTX_COLOUR)

    def __exit__(self, *_: object) -> None:
        cupy.cuda.nvtx.RangeEnd(self._started)


class _Workbench:
    def __init__(self, backend: CudaDevice, lane: CudaStreamContext, batches: int) -> None:
        self.lane, self.pillow, self.counts = lane, backend.pillow, backend.counts
        self._pool, self._device, self._torch = backend.pool, backend.device, backend.torch
        settings = backend.settings
        self._output = settings.output
        self.converts = settings.output in ("numpy", "jax", "torch")
        self._uploads = settings.works_on_device or settings.output not in ("numpy", "jax")
        self._leases: list[weakref.ref[handoff.Lease]] = []  # of the batch being finished
        self.tray = small_arrays.SmallArrayPacker(lane, backend.pool, batches)

    def canvas(self, field: Image, parts: Sequence[BatchSlots]) -> CudaCanvas:
        return CudaCanvas(self, field, parts)

    def lease(self, size: int) -> handoff.Lease:
        return self._pool.lease(size, self.lane.stream)

    def claim(self, lease: handoff.Lease) -> None:
        """Counts a lease as part of the batch being finished."""
        self._leases.append(weakref.ref(lease))

    def typed(self, array: Any, dtype: str = "") -> Any:
        """A CuPy array as a working array. `dtype` says whether it holds bfloat16's bits."""
        if self._torch is None:
            return array.view(frameworks.bfloat16()) if dtype == "bfloat16" else array
        if dtype == "bfloat16":
            return arrays.torch_view(self._torch, array.view(np.int16)).view(self._torch.bfloat16)
        return arrays.torch_view(self._torch, array)

    def holds(self, column: Any) -> bool:
        first = column[0] if isinstance(column, list) and column else column
        return arrays.address_of(first) is not None

    def place(self, values: NDArray[Any]) -> Any:
        if not self._uploads:
            return values
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if values.nbytes <= small_arrays.MOST_BYTES:
            self.claim(lease := self.tray.put(values))
            return self.typed(arrays.cupy_view(lease, values.shape, values.dtype))
        array = self._empty(values.shape, values.dtype)
        self.lane.upload(array.data.ptr, values)
        return self.typed(array)

    def written(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        write: Callable[[NDArray[Any]], None],
        rows: Ints | None,
    ) -> Any:
        """Implements `array_column.Uploader`."""
        size = math.prod(shape) * dtype.itemsize
        if not (self._uploads and size):
            write(values := np.empty(shape, dtype))
            return values
        if rows is not None and size >= _SHORTEST_PACKED_ROW * len(rows):
            array = self._empty(shape, dtype)
            pack(self.lane, rows, size // len(rows), array.data.ptr)
        else:
            staging = self.lane.staging(size)
            write(staging.view(dtype).reshape(shape))
            array = self._empty(shape, dtype)
            self.lane.copy(array.data.ptr, staging.ctypes.data, size)
        return self.typed(array)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        self.tray.send()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.lane.current())
            if self._torch is not None:
                stream = self._torch.cuda.ExternalStream(self.lane.stream.ptr, self._device)
                stack.enter_context(self._torch.cuda.stream(stream))
            yield

    def adopt(self, array: Any) -> Any:
        """CuPy's and PyTorch's allocators would reuse its memory with the trainer still behind."""
        address = arrays.address_of(array)
        if address is None:
            values = np.asarray(array)
            return self.place(values) if values.dtype.kind in "biufc" else array
        is_ours = any((lease := ref()) and lease.holds(address) for ref in self._leases)
        if is_ours and isinstance(array, cupy.ndarray) == (self._torch is None):
            return array
        with self.current():
            source, dtype = self._plain(array)
            # Keeps the order of the axes in memory, such as channels last.
            order = sorted(range(source.ndim), key=lambda axis: -abs(source.strides[axis]))
            copy = self._empty([source.shape[axis] for axis in order], source.dtype)
            copy = copy.transpose(np.argsort(order).tolist())
            cupy.copyto(copy, source)
        return self.typed(copy, dtype)

    def normalised(self, array: Any, mean: NDArray[Any], std: NDArray[Any], dtype: str) -> Any:
        with self.current():
            source, had = self._plain(array)
            if had == "bfloat16":
                source = (source.astype(np.uint32) << 16).view(np.float32)
            out = self._empty(source.shape, np.dtype("uint16" if dtype == "bfloat16" else dtype))
            normalise(source, mean, std, out)
        return self.typed(out, dtype)

    def export(self, array: Any) -> Any:
        if self._torch is not None:
            return arrays.watch(array) if getattr(array, "is_cuda", False) else array
        if isinstance(array, cupy.ndarray):
            self.tray.send()
            self.lane.settle()
            if self._output == "jax" and array.dtype.itemsize < 8:
                # A copy, since nothing tells when JAX's streams are done with an array.
                jax = importlib.import_module("jax")
                with self.lane.current():
                    shared = jax.dlpack.from_dlpack(cupy.ascontiguousarray(array))
                    return jax.numpy.array(shared, copy=True).block_until_ready()
            array = array.get(stream=self.lane.stream)
        if self._output == "numpy" or array.dtype.kind in "OSU":
            return array
        devices = importlib.import_module("jax").local_devices(backend="gpu")
        return frameworks.to_jax(
            array, next(d for d in devices if d.local_hardware_id == self._device)
        )

    def hand_over(self) -> Callable[[], None]:
        leases, self._leases, device = self._leases, [], self._device

        def deliver() -> None:
            streams = handoff.current_streams(device)
            for reference in leases:
                if (lease := reference()) is not None:
                    lease.hand_over(streams)

        return deliver

    def _empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        self.claim(lease := self.lease(math.prod(shape) * dtype.itemsize))
        return arrays.cupy_view(lease, shape, dtype)

    def _plain(self, array: Any) -> tuple[Any, str]:
        """As CuPy's, with bfloat16 as bit patterns; and the name of its type."""
        dtype = str(array.dtype).removeprefix("torch.")
        if not isinstance(array, cupy.ndarray):
            torch = importlib.import_module("torch")
            tensor = array.detach()
            array = cupy.from_dlpack(tensor.view(torch.int16) if dtype == "bfloat16" else tensor)
        return array.view(np.uint16) if dtype == "bfloat16" else array, dtype
