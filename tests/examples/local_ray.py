"""Keeps a Ray cluster that a child process starts on this machine, and to itself."""

import contextlib
import tempfile
from pathlib import Path


@contextlib.contextmanager
def ray_variables():
    # Not under pytest's folders, whose paths are too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the clouds' metadata addresses where it is, even with usage
        # statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield {
            "HOME": home,
            "RAY_ADDRESS": "local",
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means 127.0.0.1 only
            "GLOO_SOCKET_IFNAME": "lo",
        }
