"""Runs Python in a network namespace with nothing but loopback, where the system allows one.

The store of torch.distributed listens on every address and asks DNS for its peers' names, and no
setting stops either.
"""

import functools
import shutil
import subprocess
import sys

_START = """
import fcntl, os, socket, struct, sys
SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


@functools.cache
def python():
    """The start of a command."""
    command = ["unshare", "--net", "--map-root-user", sys.executable, "-c", _START]
    is_allowed = shutil.which("unshare") and not (
        subprocess.run([*command, "-c", ""], capture_output=True).returncode
    )
    return command if is_allowed else [sys.executable]
