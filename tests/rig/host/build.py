"""Compiles CUDA source into a library for this CPU, once for each text."""

import ctypes
import fcntl
import functools
import hashlib
import os
import platform
import shlex
import subprocess
from pathlib import Path

from streamloader.gpu.device import kernels

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "host-kernels"
COMPILER = shlex.split(os.environ.get("CXX", "c++"))

FAST = ("-O2",)
PORTABLE = ("-O1", "-DPORTABLE_FIBERS")
SANITIZED = ("-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")

# Products and sums stay apart, as under the card's --fmad=false.
_ALWAYS = ("-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing")
# A library's kernels must not bind to a function of the same name that is already loaded.
_OWN_SYMBOLS = ("-Wl,-Bsymbolic",) if platform.system() == "Linux" else ()


@functools.cache
def built(source, flags=FAST):
    """The path of a library with a `launch_NAME` for each kernel."""
    exports = "".join(f"EXPORT_KERNEL({name})\n" for name in kernels.names(source))
    text = f'#include "cuda_on_host.h"\n{source}\n{exports}'
    command = [*COMPILER, *_ALWAYS, *_OWN_SYMBOLS, *flags, f"-I{HERE}"]
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    digest = hashlib.sha256(repr((text, command, headers, platform.platform())).encode())
    path = CACHE / f"{digest.hexdigest()[:20]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            # Kept, because a sanitizer's report gives its line numbers.
            unit, partial = path.with_suffix(".cpp"), path.with_suffix(".partial")
            unit.write_text(text)
            done = subprocess.run([*command, unit, "-o", partial], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"{unit} does not compile:\n{done.stderr}")
            partial.rename(path)
    return path


@functools.cache
def library(source, flags=FAST):
    return ctypes.CDLL(str(built(source, flags)))


def sanitizer_runtime():
    """What a process must preload to use a SANITIZED library, or None if the compiler has none."""
    for name in (f"libclang_rt.asan-{platform.machine()}.so", "libasan.so"):
        asked = subprocess.run([*COMPILER, f"-print-file-name={name}"], capture_output=True)
        path = os.fsdecode(asked.stdout.strip())
        if os.path.isabs(path):
            return path
    return None
