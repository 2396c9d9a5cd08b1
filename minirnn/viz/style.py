"""What the figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
SLIDE: dict[str, Any] = {"figsize": (7.5, 4.2), "dpi": 130, "layout": "constrained"}


def new_axes(ax: Axes | None) -> Axes:
    """The axes given, or new ones of a size that suits a slide."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(**SLIDE)[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shown(token: object) -> str:
    """A token as a label, with white space and control characters made visible."""
    marks = {" ": "␣", "\n": "↵", "\t": "→"}
    return "".join(marks.get(c, c if c.isprintable() else ascii(c)[1:-1]) for c in str(token))


def label_steps(ax: Axes, tokens: Sequence[object] | None, T: int) -> None:
    """Puts the tokens under their steps, as plain text: a dollar sign starts no formula."""
    if tokens is None:
        ax.set_xlabel("step")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        return
    if len(tokens) != T:
        raise ValueError(f"Expected a token for each of {T} steps, got {len(tokens)}.")
    steps = range(0, T, -(-T // 120))
    labels = [shown(tokens[t]) for t in steps]
    rotation, size = 90 * any(len(label) > 2 for label in labels), min(10, 620 / max(1, len(steps)))
    ax.set_xticks(steps, labels, parse_math=False, rotation=rotation, fontsize=size, family="monospace")
    ax.tick_params("x", length=0)
    ax.set_xlabel("input")


def legend(ax: Axes, framed: bool = False) -> None:
    """With the labels as plain text, since they may be the user's."""
    artists = [artist for artist in (*ax.lines, *ax.collections) if not str(artist.get_label()).startswith("_child")]
    for text in ax.legend(artists, [str(a.get_label()) for a in artists], frameon=framed, fontsize=9).get_texts():
        text.set_parse_math(False)


def log_scale(ax: Axes, smallest: float | None = None) -> None:
    """A logarithmic y axis, with a mark where the run's type runs out if the curves come near it."""
    ys = np.concatenate([np.ravel(line.get_ydata()) for line in ax.lines])
    ys = ys[np.isfinite(ys) & (ys > 0)]
    if not len(ys):
        ax.set_ylim(0.1, 10)
    ax.set_yscale("log", nonpositive="mask")
    ax.grid(alpha=0.25)
    if isinstance(locator := ax.xaxis.get_major_locator(), MaxNLocator):
        locator.set_params(integer=True)  # steps and lags are whole
    if smallest and len(ys) and ys.min() < smallest * 1e12:
        ax.axhline(smallest, color="grey", linestyle=":")
        note = f" {'float32' if smallest > 1e-40 else 'float64'} runs out"
        ax.text(0, smallest, note, transform=ax.get_yaxis_transform(), va="bottom", color="dimgrey", fontsize=9)
