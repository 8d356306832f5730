"""The kernels under AddressSanitizer and UndefinedBehaviorSanitizer."""

import subprocess
import sys

import pytest

from rig import child
from rig.host import build
from streamloader.gpu.device import kernels


def run(function):
    runtime = sys.platform == "linux" and build.sanitizer_runtime()
    if not runtime:
        pytest.skip("needs Linux, and a C++ compiler with AddressSanitizer")
    build.built(kernels.source(), build.SANITIZED)
    # Python leaks by design; and the sanitizer's stand-in stacks know nothing of fibers.
    options = "detect_leaks=0:detect_stack_use_after_return=0"
    return subprocess.run(
        child.command(f"from rig.images import sanitized; sanitized.{function}()"),
        env=child.environment(LD_PRELOAD=runtime, ASAN_OPTIONS=options),
        capture_output=True,
        text=True,
        timeout=240,
    )


@pytest.mark.parametrize(
    "function",
    [
        "sound_files",
        "damaged_files",
        "sound_pngs",
        "damaged_pngs",
        "webps",
        "masks",
        "augmented_images",
    ],
)
def test_nothing_is_reported(function):
    done = run(function)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("function", "report"),
    [
        ("with_a_region_too_small", "AddressSanitizer: heap-buffer-overflow"),
        ("with_misaligned_regions", "misaligned address"),
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_reported(function, report):
    done = run(function)
    assert done.returncode != 0
    assert report in done.stderr
