"""Runs an example under the spy, and reads what it printed and what it was fed."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from rig import offline
from rig.s3 import free_port
from rig.shards import encoded, picture

EXAMPLES = Path(__file__).parents[2] / "examples"
COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}


def needs(*packages):
    """Skips without importing, which takes seconds."""
    missing = [package for package in packages if not importlib.util.find_spec(package)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def coloured(number):
    """A sample whose class is its main colour."""
    label = number % len(COLOURS)
    tint = PIL.Image.new("RGB", (48, 40), list(COLOURS.values())[label])
    image = PIL.Image.blend(picture(number, 48, 40), tint, 0.6)
    return [(f"{number}.cls", b"%d" % label), (f"{number}.jpg", encoded(image))]


class Example:
    def __init__(self, name, folder, *arguments, distributed=False, **variables):
        self.python = offline.python() if distributed else [sys.executable]
        self.folder, self.variables = folder, variables
        self.command = [EXAMPLES / f"{name}.py", *arguments]
        folder.mkdir(exist_ok=True)

    def run(self, *more, ranks=None, kill_after=-1, dies=False):
        """Gives what it printed. The first rank is killed when it asks for one batch too many."""
        launcher = []
        if ranks:
            launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
            launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        path = [str(Path(__file__).with_name("spy")), os.environ.get("PYTHONPATH")]
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
            "SPY_FOLDER": str(self.folder),
            "SPY_KILL_AFTER": str(kill_after),
            "CUDA_VISIBLE_DEVICES": "",
            "JAX_PLATFORMS": "cpu",
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
        }
        done = subprocess.run(
            [*self.python, *map(str, [*launcher, *self.command, *more])],
            env=os.environ | variables | self.variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) == dies, done.stdout + done.stderr
        assert kill_after < 0 or (self.folder / "killed").exists(), done.stdout + done.stderr
        return done.stdout

    def batches(self):
        return [json.loads(line) for line in (self.folder / "batches").read_text().splitlines()]

    def resumed_at(self):
        """The epoch of the first batch after the kill, and its number there, from 1."""
        return min((b["epoch"], b["batch"]) for b in self.batches() if b["life"])

    def trained_on(self):
        """For each epoch, how often each sample went into the final model."""
        epochs, resumed_at = {}, self.resumed_at()
        for batch in self.batches():
            if batch["life"] or (batch["epoch"], batch["batch"]) < resumed_at:
                epochs.setdefault(batch["epoch"], Counter()).update(batch["keys"])
        return [epochs[epoch] for epoch in sorted(epochs)]


def each_once(samples, epochs):
    return [Counter(range(samples))] * epochs


def losses(printed):
    """By step."""
    return {int(n): float(loss) for n, loss in re.findall(r"^step (\d+) loss (\S+)", printed, re.M)}


def scores(printed):
    """Each evaluation's accuracy, and what it counted."""
    return [(float(a), int(n)) for a, n in re.findall(r"accuracy (\S+) on (\d+)", printed)]


def has_fallen(by_step, to=0.5):
    values = [by_step[step] for step in sorted(by_step)]
    return np.mean(values[-3:]) < to * np.mean(values[:3])
