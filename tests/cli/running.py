"""Runs the command, in this process or in a child."""

import json
import subprocess
import sys

from typer.testing import CliRunner

from streamloader.cli.main import app


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)


def failure(*arguments):
    """The one line that a failing command writes."""
    (line,) = run(*arguments, status=1).stderr.splitlines()
    assert line.startswith("Error: ")
    return line


def start(*arguments, **options):
    command = [sys.executable, "-m", "streamloader", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )
