"""Draws the benchmark page's chart from two files of grid.py's --json. Usage: chart.py GRID RANDOM PICTURE"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

if __name__ == "__main__":
    grid, random = (json.loads(Path(name).read_text()) for name in sys.argv[1:3])
    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots(1, 2, sharex=True, sharey=True)
    for ax, mode, title in zip(axes, grid, ("Training", "Inference"), strict=True):
        ax.loglog(*np.transpose(grid[mode]), "o", color="#0072B2", label="the grid")
        ax.loglog(*np.transpose(random[mode]), "x", color="#D55E00", label="random shapes")
        ax.axhline(1, color="grey", linewidth=1)
        ax.set(title=title, xlabel="the fastest peer's time for one call (ms)")
        ax.xaxis.set_major_formatter("{x:g}")
    ticks = [0.25, 0.5, 1, 2, 4, 8]
    axes[0].set_yticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes[0].set_ylabel("minirnn's speed-up")
    axes[0].legend(loc="lower right")
    figure.savefig(sys.argv[3], dpi=100)
