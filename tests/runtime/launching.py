"""Runs `rank_program.py` on two real ranks."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from rig import child, offline
from rig.s3 import free_port

PROGRAM = Path(__file__).with_name("rank_program.py")


def launched(launcher, task, folder):
    """What each of the two ranks reported."""
    python, port = [*offline.python()], free_port()
    if launcher == "mpi":
        pytest.importorskip("mpi4py")
    if launcher.startswith("mpi"):
        mpirun = shutil.which("mpirun") or pytest.skip("needs mpirun")
        python += ["-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"]
        python += [mpirun, "-n", "2", child.command("")[0]]
    else:
        pytest.importorskip("jax" if launcher == "jax" else "torch")
    done = subprocess.run(
        [*python, PROGRAM, launcher, task, folder, str(port)],
        env=child.environment(
            GLOO_SOCKET_IFNAME="lo",
            JAX_PLATFORMS="cpu",
            OMPI_ALLOW_RUN_AS_ROOT="1",
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
        ),
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
