"""Chooses where batches are made."""

import ctypes
import importlib
import logging
import os
import sys

from streamloader.runtime.launchers import local_rank
from streamloader.runtime.machine import cores

from .cpu import CpuDevice
from .device import Device, Workload

log = logging.getLogger("streamloader")


def framework_device() -> int:
    """The GPU that the calling thread has made current. Starts no framework."""
    torch = sys.modules.get("torch")
    if hasattr(torch, "cuda") and torch.cuda.is_initialized() and torch.cuda.current_device():  # type: ignore[union-attr]
        return int(torch.cuda.current_device())  # type: ignore[union-attr]
    # `jax.distributed.initialize` keeps a process to its own cards by this setting.
    config = getattr(sys.modules.get("jax"), "config", None)
    card = getattr(config, "values", {}).get("jax_cuda_visible_devices", "").partition(",")[0]
    if card.isdecimal():
        return int(card)
    if sys.modules.get("cupy") is not None and driver_version():
        try:
            from streamloader.gpu.device import cards

            return cards.current()
        except (RuntimeError, AttributeError):
            pass
    return 0


def driver_version() -> int | None:
    """The major CUDA version of the NVIDIA driver, if the machine has a card."""
    if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        return None
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000 or None


def open_device(device: str, workload: Workload, current: int) -> Device:
    """The device that the user asked for. It blocks, for imports and to compile kernels.

    `current` is the `framework_device` of the trainer's thread.
    """
    output = workload.output
    if device == "cpu":
        return CpuDevice(output, cores())
    count, why_not = count_gpus(output)
    if not count:
        if device != "auto" or output == "cupy":
            wish = 'output="cupy"' if device == "auto" else f'device="{device}"'
            raise RuntimeError(f"{wish} cannot be had: {why_not}.")
        unused_card = driver_version() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
        level = logging.WARNING if unused_card else logging.INFO
        log.log(level, 'device="auto" chose the CPU: %s.', why_not)
        return CpuDevice(output, cores())

    from .cuda import CudaDevice

    # Device 0 is also what a framework reports when nobody has chosen one.
    number = int(device[len("cuda:") :]) if ":" in device else current or local_rank() % count
    if number >= count:
        raise RuntimeError(f'device="{device}" cannot be had: the last GPU is cuda:{count - 1}.')
    if device == "auto":
        log.info('device="auto" chose cuda:%d.', number)
    return CudaDevice(number, workload, cores())


def count_gpus(output: str) -> tuple[int, str]:
    """How many GPUs can be used with this `output`, and why, if that is none."""
    version = driver_version()
    if version is None:
        return 0, "this machine has no NVIDIA card with a driver"
    if version < 12:
        return 0, f"the NVIDIA driver is for CUDA {version}, and 12 or later is needed"
    try:
        from streamloader.gpu.device import cards
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else f"does not load ({error})"
        command = f'pip install "cupy-cuda{min(version, 13)}x[ctk]"'
        return 0, f"there is an NVIDIA card, but CuPy {state}. To use the card, run: {command}"
    try:
        count = cards.count()
    except RuntimeError as error:
        return 0, f"CuPy finds no GPU ({error})"
    if output == "torch" and not importlib.import_module("torch").cuda.is_available():
        return 0, 'output="torch" is set, and this PyTorch cannot use the GPU'
    if output == "jax" and importlib.import_module("jax").default_backend() != "gpu":
        return 0, 'output="jax" is set, and this JAX cannot use the GPU'
    return count, "CuPy finds no GPU"
