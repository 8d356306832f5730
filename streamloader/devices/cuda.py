"""Batches in a GPU's memory."""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.gpu.device import cards, nvtx
from streamloader.gpu.device.cuda_stream import CallOrder, CudaStreamContext, load_kernels
from streamloader.gpu.device.uploader import Uploader
from streamloader.gpu.image.blend import blend
from streamloader.gpu.image.normalise import normalise
from streamloader.gpu.output import arrays, tensors
from streamloader.gpu.output.group_memory import GroupMemory, PoolMemory, TensorMemory
from streamloader.gpu.output.handoff import OutputPool
from streamloader.gpu.video import nvdec
from streamloader.order.hashing import Ints
from streamloader.runtime.threads import Threads

from .cuda_outputs import cuda_output
from .device import Pace, Region, Workload
from .host_pool import HostPool
from .outputs import largest_number, numbers, stored_as

_MAX_COPIERS = 8
# Of the card's memory, one part in so many: the most for batches that are made ahead, and the least
# that must be free for the pace to rise.
_PREFETCH_SHARE, _SPARE_SHARE = 20, 8
# The last two keep the card busy beside images that take long, such as progressive ones.
_PACES = Pace(1, 256), Pace(2, 512), Pace(3, 1024), Pace(3, 2048), Pace(5, 2048), Pace(5, 4096)


class CudaDevice:
    """One GPU, with a stream for each decode thread."""

    is_gpu, is_plain = True, False

    def __init__(self, card: int, workload: Workload, threads: int) -> None:
        self.name, self.card, self.workload = f"cuda:{card}", card, workload
        self.output = cuda_output(workload.output, card)
        self.counts: Counter[str] = Counter()
        self.paces: Sequence[Pace] = _PACES if workload.programs else _PACES[:-2]
        self.host = HostPool(threads)
        copiers = min(max(threads * 2 // 3, 1), _MAX_COPIERS)
        self._copiers = Threads(copiers, "streamloader-upload")
        cards.use(card)
        self.prefetch_bytes = cards.memory() // _PREFETCH_SHARE
        self.nvdec = nvdec.engines(card, self.prefetch_bytes) if workload.has_videos else None
        self._pool = OutputPool(card, self.prefetch_bytes)
        self._throttle = tensors.Throttle(card, self.prefetch_bytes)
        self.call_order = CallOrder()
        self._uploader = Uploader(card, self._copiers, copiers) if workload.programs else None
        self._idle = deque([CudaStreamContext(self._uploader)])
        for program in workload.programs:
            load_kernels(program, card)

    @contextlib.contextmanager
    def context(self, batches: int) -> Iterator["_CudaContext"]:
        cards.use(self.card)
        try:
            stream = self._idle.pop()
        except IndexError:
            stream = CudaStreamContext(self._uploader)
        try:
            if self.workload.output == "torch":
                with tensors.on_stream(stream.stream, self.card):
                    yield _CudaContext(self, TensorMemory(stream, self.card, self._throttle))
            else:
                memory = PoolMemory(stream, self.card, self._pool, batches)
                yield _CudaContext(self, memory)
                memory.flush()
        finally:
            stream.settle()
            self._idle.append(stream)

    def mark(self, stage: str) -> nvtx.Range:
        return nvtx.Range(f"streamloader: {stage}")

    def has_room(self) -> bool:
        cards.use(self.card)
        return cards.free_memory() > cards.memory() // _SPARE_SHARE

    def trim(self) -> None:
        cards.use(self.card)
        self._pool.drop_free()
        with contextlib.suppress(IndexError):
            for _ in range(len(self._idle)):
                self._idle.pop().close()

    def abandon(self) -> None:
        self.host.close()

    def close(self) -> None:
        self._copiers.shutdown()
        cards.use(self.card)
        if self.nvdec:
            self.nvdec.close()
        while self._idle:
            self._idle.pop().close()
        self._pool.close()
        self._uploader = None


class _CudaContext:
    """The `DeviceContext` of a GPU."""

    def __init__(self, device: CudaDevice, memory: GroupMemory) -> None:
        self.host, self.output, self.counts = device.host, device.output, device.counts
        self.gpu, self.nvdec, self._workload = memory, device.nvdec, device.workload
        self._card, self._call_order = device.card, device.call_order
        self.has_host_stages = device.workload.has_host_stages
        # Arrays that would only be copied back need not go to the card at all.
        self._copies_back = device.workload.output in ("numpy", "jax")
        self._uploads = device.workload.has_device_stages or not self._copies_back

    def holds(self, column: Any) -> bool:
        first = column[0] if isinstance(column, list) and column else column
        return arrays.address_of(first) is not None

    def from_host(self, values: NDArray[Any]) -> Any:
        return self.output.wrap(self.gpu.uploaded(values)) if self._uploads else values

    def to_host(self, array: Any) -> NDArray[Any]:
        with self._current():
            return np.asarray(numbers(*self.output.unwrap(array)).get())

    def written(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        write: Callable[[NDArray[Any]], None],
        rows: Ints | None,
    ) -> Any:
        if self._uploads and 0 not in shape and not self.has_host_stages:
            return self.output.wrap(self.gpu.written(shape, dtype, write, rows))
        write(values := np.empty(shape, dtype))
        return values

    @contextlib.contextmanager
    def in_call_order(self, stage: object) -> Iterator[None]:
        with self._current(), self._call_order.taken(stage, self.gpu.context.stream):
            yield

    def adopt(self, array: Any) -> Any:
        """A copy, since its maker may reuse its memory with the trainer still behind."""
        address = arrays.address_of(array)
        if address is None:
            values = np.asarray(array)
            return self.from_host(values) if values.dtype.kind in "biufc" else array
        if self.gpu.owns(address) and arrays.is_cupy(array) == (self._workload.output != "torch"):
            return array
        with self._current():
            source, dtype = self.output.unwrap(array)
            copy = self.gpu.copied(source)
        return self.output.wrap(copy, dtype)

    def wait(self) -> None:
        self.gpu.flush()
        self.gpu.context.settle()

    def largest(self, array: Any) -> float:
        with self._current():
            largest = largest_number(*self.output.unwrap(array))
        return float(self.gpu.context.download(largest.data.ptr, 1, largest.dtype)[0])

    def normalised(
        self, array: Any, white: float, mean: NDArray[Any], std: NDArray[Any], dtype: str
    ) -> Any:
        with self._current():
            source = numbers(*self.output.unwrap(array))
            out = self.gpu.empty_like(source, stored_as(dtype))
            normalise(source, white, mean, std, out)
        return self.output.wrap(out, dtype)

    def blended(self, array: Any, region: Region, share: float) -> Any:
        with self._current():
            source, dtype = self.output.unwrap(array)
            out = self.gpu.copied(source) if region else self.gpu.empty_like(source, source.dtype)
            own, to = source[region], out[region]
            blend(own[1:], own[:-1], share, to[1:])
            blend(own[:1], own[-1:], share, to[:1])
        return self.output.wrap(out, dtype)

    def export(self, array: Any) -> Any:
        if not (self._copies_back and arrays.is_cupy(array)):
            return self.output.export(array)
        self.wait()
        with self.gpu.context.current():
            return self.output.export(array)

    def hand_over(self) -> Callable[[], None]:
        return self.gpu.hand_over()

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        """Makes array operations run on this context's stream."""
        self.gpu.flush()
        with self.gpu.context.current(), tensors.on_stream(self.gpu.context.stream, self._card):
            yield
