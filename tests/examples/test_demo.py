import os
import re
import subprocess
import sys

import numpy as np
import PIL.Image

from .running import EXAMPLES


def test_the_demo_reads_both_stores_and_draws_a_batch(tmp_path):
    command = [sys.executable, EXAMPLES / "demo.py", "--samples=10"]
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    ways = re.findall(r"^  (map|read) +(s3://|/)", printed, re.M)
    assert ways == [("map", "/")] * 2 + [("read", "s3://")] * 2
    assert "on cpu" in printed and re.search(r"Read 40 images at [\d,]+ images/s", printed)
    sheet = np.asarray(PIL.Image.open(tmp_path / "contact-sheet.png"))
    tiles = sheet.reshape(4, len(sheet) // 4, 8, -1, 3)
    # Each tile has a dark shape in its middle, and no two are of one colour.
    middles = tiles[:, 82, :, 82].reshape(-1, 3)
    assert len(np.unique(middles, axis=0)) == 32 and np.median(middles) < 150
