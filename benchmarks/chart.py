"""Draws the manual's chart from the figures of `on_gpu.py recipes`. It needs matplotlib.

BENCHMARK_JSON=figures.jsonl python benchmarks/on_gpu.py --photos DIR recipes
python benchmarks/chart.py figures.jsonl docs/speed.svg
"""

import json
import statistics
import sys
from pathlib import Path

from matplotlib import pyplot

OURS, PEER = "#2a78d6", "#8a8f98"
# By the start of a table's title.
RECIPES = {
    "Crop and flip": "Crop and flip",
    "RandAugment": "RandAugment",
    "TrivialAugmentWide": "TrivialAugmentWide",
    "Two views": "Ten views",
    "The same with DINO": "DINO",
}


def main(source: str, target: str) -> None:
    tables = [json.loads(line) for line in Path(source).read_text().splitlines()]
    results = [next(t for t in tables if t["title"].startswith(n))["results"] for n in RECIPES]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "streamloader"})
    figure, panel = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
    for name, colour, shift in (("streamloader", OURS, -0.2), ("DALI", PEER, 0.2)):
        rates = [_fastest(cases, name) for cases in results]
        places = [place + shift for place in range(len(rates))]
        bars = panel.barh(places, rates, 0.38, color=colour, label=name)
        panel.bar_label(bars, [f"{round(rate, -2):,.0f}" for rate in rates], padding=4)
    panel.set_yticks(range(len(RECIPES)), RECIPES.values())
    panel.set(title="Samples a second", xticks=[], xmargin=0.1, frame_on=False)
    panel.tick_params(left=False)
    panel.invert_yaxis()
    panel.legend(loc="lower right", frameon=False)
    figure.savefig(target, metadata={"Date": None})


def _fastest(cases: dict[str, list[dict[str, float]]], name: str) -> float:
    settings = (runs for case, runs in cases.items() if case.startswith(name))
    return max(statistics.median(run["samples/s"] for run in runs) for runs in settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
