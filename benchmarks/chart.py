"""Draw the README's chart from saved results of the `layers` and `filters` suites."""

import argparse
import re
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from poolwright.bench.command import load

# For each suite, the lines of the chart and the cases on each. A case goes on the first that fits.
LINES = {
    "layers": {
        "im2col": "/im2col/",
        "float32, channels first": "/float32/NC",
        "float32, channels last": "/float32/",
        "float16": "/float16/",
        "8 bits, channels first": "int8/NC",
        "8 bits, channels last": "int8/",
    },
    "filters": {
        "medians of bytes": r"^median-\d+/.*uint8",
        "other medians": "^(lower-)?median",
        "moving medians": "^moving-median",
        "other moving statistics": "^moving",
        "deviations": "^std",
        "resampling by area": "^resample",
        "box maxima": "^box-max",
        "box means": "^box-mean",
        "disks": "^disk",
        "Gaussians, other weights": "^(gaussian|weights)",
    },
}


def speedups(rows, suite):
    """Those of each line of a suite, on one thread."""
    lines = {name: [] for name in LINES[suite]}
    for row in rows:
        names = [name for name, cases in LINES[suite].items() if re.search(cases, row.case)]
        if (row.suite, row.threads) == (suite, 1) and row.speedup and names:
            lines[names[0]].append(row.speedup)
    return lines


def draw(suites):
    """A dot for each case, and a bar at each line's geometric mean."""
    heights = [len(lines) for lines in suites.values()]
    figure = Figure(figsize=(8, 1.3 + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(suites), sharex=True, height_ratios=heights)
    for axes, (suite, lines) in zip(panels, suites.items(), strict=True):
        for y, ratios in enumerate(lines.values()):
            axes.plot(ratios, [y] * len(ratios), "o", color="#0072b2", markersize=4, alpha=0.6)
            axes.plot(geometric_mean(ratios), y, "|", color="#d55e00", markersize=13, mew=2.5)
        every = [ratio for ratios in lines.values() for ratio in ratios]
        title = f"{suite.capitalize()}: {len(every)} cases, geometric mean"
        axes.set_title(f"{title} {geometric_mean(every):.1f}x", loc="left", fontsize=11)
        axes.axvline(1, color="black", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_yticks(range(len(lines)), lines)
        axes.set_ylim(len(lines) - 0.4, -0.6)
        axes.grid(axis="y", color="#e8e8e8")
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    panels[-1].set_xlabel("Speed over the fastest other library on each case, on one thread")
    return figure


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="what `--json` saved")
    parser.add_argument("picture", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    rows = [row for path in options.results for row in load(path)]
    suites = {suite: speedups(rows, suite) for suite in LINES}
    for suite, lines in suites.items():
        if not all(lines.values()):
            parser.error(f"the results lack a whole race of `{suite}` on one thread")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "poolwright"}):
        draw(suites).savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
