"""Figures of a training run."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from minirnn.autograd.mode import no_grad
from minirnn.kernels.interface import Array
from minirnn.trace import Run, Trace, gradient_norms
from minirnn.trace.flow import floor
from minirnn.viz.gradients import LAG
from minirnn.viz.style import COLOURS, legend, log_scale, new_axes


def loss_curve(losses: Sequence[float], validation: Mapping[int, float] | None = None, ax: Axes | None = None) -> Axes:
    """The loss at each step with its running mean, and any validation losses by step."""
    ax = new_axes(ax)
    steps, width = np.arange(1, len(losses) + 1), max(1, len(losses) // 100)
    total = np.cumsum([0, *losses])
    ax.plot(steps, losses, color=COLOURS[0], alpha=0.25, linewidth=0.6)
    ax.plot(
        steps[width - 1 :] - (width - 1) / 2,
        (total[width:] - total[:-width]) / width,
        color=COLOURS[0],
        label="training",
    )
    if validation:
        ax.plot(list(validation), list(validation.values()), "o-", color=COLOURS[1], label="validation")
    ax.set(xlabel="step", ylabel="loss")
    ax.legend(frameon=False)
    return ax


def gradient_flow_over_training(
    history: Mapping[int, Trace | Run | Array], ax: Axes | None = None, *, layer: int = 0
) -> Axes:
    """A curve of the gradient's norm against lag for each of {step: trace}. To save memory, give `gradient_norms`."""
    ax, colours = new_axes(ax), ScalarMappable(Normalize(min(history), max(history)), "viridis")
    floors = [floor(one) for one in history.values() if not isinstance(one, np.ndarray)]
    for step, one in history.items():
        norms = one if isinstance(one, np.ndarray) else gradient_norms(one)
        ax.plot(norms[layer], color=colours.to_rgba(np.array(step)))
    ax.figure.colorbar(colours, ax=ax, label="training step")
    ax.set(xlabel=LAG, ylabel="‖∂L/∂h‖")
    log_scale(ax, max(floors, default=float(np.finfo(np.float32).tiny)))
    return ax


def loss_surface(
    loss: Callable[[float, float], Any],
    xs: Sequence[float] | Array,
    ys: Sequence[float] | Array,
    paths: Mapping[str, Any] | Any = (),
    ax: Axes | None = None,
    *,
    names: tuple[str, str] = ("w", "b"),
) -> Axes:
    """Contours of loss(x, y) on a grid. A path is an optimiser's (x, y) points; give {"name": path} for several."""
    ax = new_axes(ax)
    with no_grad():
        heights = [[float(loss(float(x), float(y))) for x in xs] for y in ys]
    ax.figure.colorbar(ax.contourf(np.asarray(xs), np.asarray(ys), heights, 24, cmap="cividis"), ax=ax, label="loss")
    ax.autoscale(False)  # a path may leave the picture
    named = paths if isinstance(paths, Mapping) else {"path": paths} if len(paths) else {}
    for (name, path), colour in zip(named.items(), itertools.cycle(COLOURS[i] for i in (1, 5, 3, 2))):
        x, y = np.asarray(path, float).T
        ax.plot(x, y, ".-", color=colour, linewidth=1.2, markersize=4, label=name)
        ax.plot(x[0], y[0], "o", color=colour, markeredgecolor="white")
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    if named:
        legend(ax, framed=True)
    return ax
