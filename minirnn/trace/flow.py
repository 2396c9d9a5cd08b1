"""How large the gradient is, against how far back it has come."""

import numpy as np

from minirnn.kernels.interface import Array
from minirnn.trace.recording import Trace, as_run
from minirnn.trace.run import Run


@np.errstate(all="ignore")
def norm(x: Array, axis: int | tuple[int, ...] | None = -1) -> Array:
    """In float64, and scaled by the largest element first: the squares of a vanishing gradient would underflow."""
    top = np.abs(x).max(axis, keepdims=True, initial=0).astype(np.float64)
    scale = np.where((top > 0) & np.isfinite(top), top, 1)
    return np.asarray(np.sqrt(np.square(x / scale).sum(axis)) * scale.squeeze(axis))


def by_lag(run: Run, rows: Array, lags: Array) -> Array:
    """The root mean square, over the sequences that reach each lag, of their rows' norms."""
    table, counts = np.zeros((run.lengths.max(initial=0), len(run.lengths))), np.zeros(run.lengths.max(initial=0), int)
    order = np.argsort(lags, kind="stable")
    np.add.at(counts, lags, 1)
    table[lags[order], np.arange(len(lags)) - np.repeat(counts.cumsum() - counts, counts)] = norm(rows)[order]
    return np.asarray(norm(table) / np.sqrt(np.maximum(counts, 1)))


def gradient_norms(trace: Trace | Run, state: str | None = None) -> Array:
    """(layers * directions, T): the norm of ∂L/∂h at each lag, or of another state's gradient.

    Lag 0 is the last step that a direction ran on a sequence. Over a batch, it is the root mean square.
    With a loss on the last step alone, this is the curve that shows a gradient vanish or explode.
    """
    run = as_run(trace)
    if state not in (None, *run.state_names):
        raise ValueError(f"Expected the state to be one of {', '.join(run.state_names)}, got {state!r}.")
    run.require_gradients()
    key = "state", state or run.state_names[0]
    return np.array([by_lag(run, *run.real_rows(k, key, gradient=True)) for k in range(len(run.pieces))])


def floor(trace: Trace | Run) -> float:
    """The smallest normal number of the run's type. The kernels flush anything smaller to zero."""
    return float(np.finfo(as_run(trace).calls[0].probes[0].x.dtype).tiny)


def memory_horizon(trace: Trace | Run, state: str | None = None) -> Array:
    """(layers * directions,): the steps over which the gradient falls by a factor of e, from a fit to log(norm).

    It is inf where the gradient does not fall, and nan where fewer than two lags are well above the floor.
    """
    horizons = []
    for norms in gradient_norms(trace, state):
        lags = np.flatnonzero(np.isfinite(norms) & (norms > 1e4 * floor(trace)))
        slope = np.polyfit(lags, np.log(norms[lags]), 1)[0] if len(lags) > 1 else np.nan
        horizons.append(np.inf if slope > -1e-9 else -1 / slope)
    return np.array(horizons)
