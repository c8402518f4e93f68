"""Draw the README's chart from saved results of the `layers` suite."""

import argparse
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from poolwright.bench.command import load

COLOURS = {"float32": "#0072b2", "float16": "#e69f00", "8-bit": "#009e73"}
MARKERS = {"channels first": "o", "channels last": "D"}


def draw(rows):
    """One line for each layer, and one mark on it for each type and layout."""
    layers = list(dict.fromkeys(row.case.split("/")[0] for row in rows))
    figure = Figure(figsize=(8, 1.4 + 0.22 * len(layers)), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        layer, _, dtype, layout = row.case.split("/")
        colour = COLOURS.get(dtype, COLOURS["8-bit"])
        marker = MARKERS["channels last" if layout.endswith("C") else "channels first"]
        axes.plot(row.speedup, layers.index(layer), marker, color=colour, markersize=5, alpha=0.85)

    mean = geometric_mean(row.speedup for row in rows)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(mean, color="grey", linewidth=1, linestyle="--")
    axes.set_title(f"poolwright on one thread: geometric mean {mean:.1f}x", loc="left")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed over the fastest other library on each case")
    axes.set_yticks(range(len(layers)), layers)
    axes.set_ylim(len(layers) - 0.4, -0.6)
    axes.grid(axis="y", color="#e8e8e8")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    keys = [(name, "s", colour) for name, colour in COLOURS.items()]
    keys += [(name, marker, "grey") for name, marker in MARKERS.items()]
    handles = [Line2D([], [], label=n, marker=m, color=c, linestyle="") for n, m, c in keys]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="what `benchmarks layers --json` saved")
    parser.add_argument("picture", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    rows = [r for r in load(options.results) if (r.suite, r.threads) == ("layers", 1) and r.speedup]
    if not rows:
        parser.error(f"{options.results} has no race of `layers` on one thread; run that first")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "poolwright"}):
        draw(rows).savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
