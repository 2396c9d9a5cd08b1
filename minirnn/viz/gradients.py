"""Figures of how the gradient flows back through time."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from minirnn import trace as analyses
from minirnn.trace import Run, Trace
from minirnn.trace.derivatives import recurrent_matrix
from minirnn.trace.flow import by_lag, floor, norm
from minirnn.trace.recording import as_run
from minirnn.viz.style import COLOURS, label_steps, legend, log_scale, new_axes

LAG = "lag (steps back from the end)"


def gradient_flow(
    trace: Trace | Run | Mapping[str, Trace | Run], ax: Axes | None = None, *, state: str | None = None
) -> Axes:
    """The gradient's norm against lag, for each layer. Give {"name": trace, ...} to compare several models."""
    ax, colours, floors = new_axes(ax), itertools.cycle(COLOURS), []
    for model, one in trace.items() if isinstance(trace, Mapping) else [("", trace)]:
        runs = [one] if isinstance(one, Run) else [one[name] for name in one] or [as_run(one)]
        for run in runs:
            floors.append(floor(run))
            curves = analyses.gradient_norms(run, state), analyses.memory_horizon(run, state), run.labels
            for norms, horizon, layer in zip(*curves, strict=True):
                parts = [str(model), run.name * (len(runs) > 1 or not model), layer * (len(run.labels) > 1)]
                note = f" (horizon {horizon:.3g} steps)" if horizon < 10 * len(norms) else ""
                ax.plot(norms, color=next(colours), linewidth=2, label=" ".join(filter(None, parts)) + note)
    ax.set(xlabel=LAG, ylabel=f"‖∂L/∂{state or 'h'}‖")
    log_scale(ax, max(floors))
    legend(ax)
    return ax


def singular_values(
    trace: Trace | Run, ax: Axes | None = None, *, layer: int = 0, sequence: int = 0, max_lag: int = 100
) -> Axes:
    """The singular values of ∂state_T/∂state_t against lag, with Pascanu's bound for a plain RNN."""
    ax, values = new_axes(ax), analyses.singular_values(trace, layer, sequence, max_lag)
    values = np.where(values > 1e-14 * values[:, :1], values, np.nan)  # the rest is rounding error
    for i, curve in enumerate(values.T[1 :: -(-values.shape[1] // 32)]):
        ax.plot(curve, color=COLOURS[5], linewidth=0.7, **({} if i else {"label": "others"}))  # type: ignore[arg-type]
    ax.plot(values[:, 0], color=COLOURS[0], linewidth=2, label="largest")
    if recurrent_matrix(as_run(trace), layer) is not None:
        bound = analyses.pascanu_bound(trace, layer, len(values) - 1)
        ax.plot(bound, "--", color=COLOURS[1], label="Pascanu's bound")
    ax.set(xlabel=LAG, ylabel=r"singular values of $\partial\,\mathrm{state}_T / \partial\,\mathrm{state}_t$")
    log_scale(ax, floor(trace))
    legend(ax)
    return ax


def weight_shares(
    trace: Trace | Run, name: str = "weight_hh_l0", tokens: Sequence[object] | None = None, ax: Axes | None = None
) -> Axes:
    """The norm of each step's share of a parameter's gradient."""
    ax, shares = new_axes(ax), analyses.weight_shares(trace, name)
    ax.plot([norm(share, None) for share in shares], ".-", color=COLOURS[0])
    ax.set_ylabel(f"norm of the step's share of {name}.grad", parse_math=False)
    label_steps(ax, tokens, len(shares))
    log_scale(ax, floor(trace))
    return ax


def truncation_error(trace: Trace | Run, name: str = "weight_hh_l0", ax: Axes | None = None) -> Axes:
    """How much of a parameter's gradient is lost by going back only k steps."""
    ax = new_axes(ax)
    ax.plot(analyses.truncation_error(trace, name), ".-", color=COLOURS[0])
    ax.set_xlabel("steps kept, k")
    ax.set_ylabel(f"relative error in {name}.grad", parse_math=False)
    log_scale(ax)
    return ax


def cell_paths(trace: Trace | Run, ax: Axes | None = None, *, layer: int = 0) -> Axes:
    """How much of an LSTM's ∂L/∂c came along the cell, and how much through h."""
    ax, run = new_axes(ax), as_run(trace)
    t, b, lag = (np.concatenate([getattr(piece, name) for piece in run.pieces[layer]]) for name in ("t", "b", "lag"))
    paths, whole = analyses.cell_paths(run), analyses.gradient_norms(run, "c")[layer]
    for path, label, colour in zip(paths, ["along the cell", "through h"], COLOURS, strict=False):
        norms = by_lag(run, path[layer, t, b], lag)
        ax.plot(np.where(norms > 1e-6 * whole, norms, np.nan), color=colour, linewidth=2, label=label)  # not rounding
    ax.set(xlabel=LAG, ylabel="norm of that part of ∂L/∂c")
    log_scale(ax, floor(run))
    legend(ax)
    return ax


def connectivity(
    trace: Trace | Run,
    tokens: Sequence[object] | None = None,
    ax: Axes | None = None,
    *,
    step: int = -1,
    readout: object = None,
    sequence: int = 0,
) -> Axes:
    """How much each input moves the prediction at one step."""
    ax, sizes = new_axes(ax), analyses.connectivity(trace, step, readout, sequence)
    step = range(as_run(trace).lengths[sequence])[step]
    ax.bar(range(len(sizes)), sizes, color=[COLOURS[t == step] for t in range(len(sizes))])
    ax.set(ylabel=f"‖∂(prediction at step {step})/∂x‖", xlim=(-0.6, len(sizes) - 0.4))
    label_steps(ax, tokens, len(sizes))
    return ax
