"""Runs the real tar program."""

import functools
import shutil
import subprocess

import pytest


@functools.cache
def _is_there():
    return shutil.which("tar") and b"GNU" in subprocess.check_output(["tar", "--version"])


def gnu_tar(folder, *commands):
    """Runs GNU tar in `folder` with each line of arguments, or skips the test."""
    if not _is_there():
        pytest.skip("needs GNU tar")
    for command in commands:
        subprocess.run(["tar", *command.split()], cwd=folder, check=True)
