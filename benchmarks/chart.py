"""Draw a saved run's leads as an SVG bar chart: `python benchmarks/chart.py run.json out.svg`."""

import argparse
import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


def draw(run, path):
    leads = {name: v["ratio"] for name, v in run["verdicts"].items() if "ratio" in v}
    if not leads:
        raise SystemExit("The run has no row that was compared with a peer.")
    names, ratios = zip(*sorted(leads.items(), key=lambda entry: entry[1]))
    figure = Figure(figsize=(7.5, 0.9 + 0.28 * len(names)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab9" if ratio >= 1 else "#d9772b" for ratio in ratios]
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}x" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(ratios[0], 1) / 1.6, max(ratios[-1], 1) * 1.6)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel(f"Speed over the best peer ({run['device'].upper()}, {run['precision']})")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.02)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "leads"}):  # small, stable files
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a file saved by python -m benchmarks --json")
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    draw(json.loads(options.run.read_text(encoding="utf-8")), options.svg)
