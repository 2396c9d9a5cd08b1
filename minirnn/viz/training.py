"""Figures of a training run."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from minirnn.viz.style import COLOURS, new_axes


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
