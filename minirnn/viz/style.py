"""What the figures share."""

from matplotlib.axes import Axes

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")


def new_axes(ax: Axes | None) -> Axes:
    """The axes given, or new ones of a size that suits a slide."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(7.5, 4.2), dpi=130, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
