import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def printed(script, *arguments):
    command = [sys.executable, ROOT / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_benchmark_of_grouping_runs():
    assert printed("benchmarks/grouping.py", "--documents=20").count("million tokens/s") == 12


def test_the_benchmark_runs():
    text = printed("benchmarks/map_processes.py", "--samples=8", "--rounds=1")
    assert "2 processes" in text and "samples/s" in text
