"""Draws the manual's chart from the figures of `on_gpu.py local s3`. It needs matplotlib.

BENCHMARK_JSON=figures.jsonl python benchmarks/on_gpu.py --photos DIR local s3
python benchmarks/chart.py figures.jsonl docs/speed.svg
"""

import json
import statistics
import sys
from pathlib import Path

from matplotlib import pyplot

OURS, PEER = "#2a78d6", "#8a8f98"
# By the starts of a table's title and of a case's name.
BARS = {
    "streamloader, local disk": ("Local shards", "streamloader"),
    "streamloader, S3 over TLS": ("From MinIO, TLS", "TLS, s3://"),
    "streamloader, S3 without TLS": ("From MinIO, plain", "plain, s3://"),
    "DALI at its fastest, local disk": ("Local shards", "DALI, fastest"),
    "DALI at its leanest, local disk": ("Local shards", "DALI, leanest"),
}
PANELS = {"samples/s": "Images a second", "CPU us/sample": "Host CPU an image, µs"}


def main(source: str, target: str) -> None:
    tables = [json.loads(line) for line in Path(source).read_text().splitlines()]
    cases = {(t["title"], name): runs for t in tables for name, runs in t["results"].items()}
    bars = [
        next(runs for (t, n), runs in cases.items() if t.startswith(title) and n.startswith(name))
        for title, name in BARS.values()
    ]
    colours = [PEER if label.startswith("DALI") else OURS for label in BARS]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "streamloader"})
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 2.4), sharey=True, layout="constrained")
    for panel, (key, title) in zip(panels, PANELS.items(), strict=True):
        medians = [statistics.median(run[key] for run in runs) for runs in bars]
        drawn = panel.barh(list(BARS), medians, color=colours)
        panel.bar_label(
            drawn, [f"{round(m, -2) if m > 1000 else m:,.0f}" for m in medians], padding=4
        )
        panel.set(title=title, xticks=[], xlim=(0, 1.25 * max(medians)), frame_on=False)
        panel.tick_params(left=False)
    panels[0].invert_yaxis()
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
