"""Figures of what the gates and the units are doing."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator

from minirnn import trace as analyses
from minirnn.trace import Run, Trace
from minirnn.trace.flow import floor
from minirnn.trace.health import SATURATED
from minirnn.trace.recording import as_run
from minirnn.viz.style import COLOURS, label_steps, legend, log_scale, new_axes


def heatmap(
    trace: Trace | Run,
    quantity: str = "h",
    tokens: Sequence[object] | None = None,
    ax: Axes | None = None,
    *,
    layer: int = 0,
    sequence: int = 0,
    units: Sequence[int] | None = None,
) -> Axes:
    """A state, a gate or a gradient, such as "c", "f" or "dh", for each unit at each step. Padding is grey."""
    ax, run = new_axes(ax), as_run(trace)
    values = np.where(run.mask[:, sequence], run[quantity][layer, :, sequence].T, np.nan)
    values = values if units is None else values[list(units)]
    top = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1
    scale, colours, label = Normalize(-top, top), "RdBu_r", quantity
    if all(quantity != name for _, name in run.keys()):
        values = np.maximum(np.abs(values), floor(run))
        scale, colours, label = LogNorm(np.fmin.reduce(values, None, initial=top / 10), top), "magma", f"|{quantity}|"
    elif run.activations.get(quantity) == "sigmoid":
        scale, colours = Normalize(0, 1), "cividis"
    palette = matplotlib.colormaps[colours].with_extremes(bad="lightgrey")
    image = ax.imshow(values, palette, scale, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax).set_label(label, parse_math=False)
    ax.set_ylabel("unit")
    if units is None:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        ax.set_yticks(range(len(units)), map(str, units))
    label_steps(ax, tokens, values.shape[1])
    return ax


def saturation(trace: Trace | Run, ax: Axes | None = None, *, layer: int = 0) -> Axes:
    """A dot for each unit of each gate: how often it is low, against how often it is high."""
    ax, run = new_axes(ax), as_run(trace)
    gates = [name for name, kind in run.activations.items() if kind in SATURATED]
    if not gates:
        raise ValueError(f"{run.name} has no sigmoid or tanh gate that could saturate.")
    for i, name in enumerate(gates):
        low, high = analyses.saturation(run, name)[:, layer]
        ax.scatter(low, high, 22, COLOURS[i % 7], marker="os^Dv"[i % 5], alpha=0.6, linewidths=0, label=name)
    ax.plot([0, 1], [1, 0], color="lightgrey", zorder=0)
    ax.set(xlabel="fraction of steps saturated low", ylabel="fraction of steps saturated high")
    legend(ax)
    return ax


def dead_units(trace: Trace | Run, ax: Axes | None = None, *, layer: int = 0) -> Axes:
    """The range of each unit's output, with a cross on the units that never move."""
    ax, run = new_axes(ax), as_run(trace)
    rows, _ = run.real_rows(layer, run.keys()[0])
    dead = np.flatnonzero(analyses.dead_units(run)[layer])
    ax.vlines(range(rows.shape[1]), rows.min(0), rows.max(0), COLOURS[0], label="lowest to highest")
    ax.plot(dead, rows[0, dead], "x", color=COLOURS[1], label=f"dead: {len(dead)} of {rows.shape[1]}")
    ax.set(xlabel="unit", ylabel="output")
    ax.margins(y=0.2)
    legend(ax)
    return ax


def first_fault(trace: Trace | Run, ax: Axes | None = None, *, limit: float = 1e6) -> Axes:
    """The largest value of each state and its gradient at each step, with a line at the first NaN or explosion."""
    ax, run = new_axes(ax), as_run(trace)
    for i, name in enumerate(run.state_names):
        for quantity, style in [(name, "-"), (f"d{name}", "--")][: 1 + run.has_gradients]:
            largest = np.abs(run[quantity]).max((0, 2, 3), initial=0).astype(float)
            ax.plot(np.where(np.isfinite(largest), largest, np.nan), style, color=COLOURS[2 * i % 7], label=quantity)
    log_scale(ax, floor(run))
    if fault := analyses.first_fault(run, limit):
        ax.axvline(fault.step, color=COLOURS[1], label=f"{fault.quantity} = {fault.value:.3g} at step {fault.step}")
    ax.set(xlabel="step", ylabel="largest magnitude")
    legend(ax)
    return ax
