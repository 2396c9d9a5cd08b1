"""Analyses that differentiate the recorded run again: Jacobians, and the gradient's paths and shares."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minirnn.autograd.backprop import grad
from minirnn.autograd.shapes import cat
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import Array
from minirnn.nn.cells.standard import RNNCell
from minirnn.nn.module import Module
from minirnn.nn.recurrent import RNN, Recurrent
from minirnn.trace.flow import norm
from minirnn.trace.recording import Trace, as_run
from minirnn.trace.replay import exact, steps_back, undisturbed
from minirnn.trace.run import Run


def _filled(grads: Sequence[Tensor | None], inputs: Sequence[Tensor]) -> list[Array]:
    return [np.zeros(x.shape) if found is None else found.array for found, x in zip(grads, inputs, strict=True)]


def singular_values(trace: Trace | Run, layer: int = 0, sequence: int = 0, max_lag: int = 100) -> Array:
    """(lags, size): the singular values of ∂state_T/∂state_t, largest first, for T - t from 0 to max_lag.

    The state is all of the cell's states end to end. Values below 1e-16 of the largest are rounding error.
    """
    run = as_run(trace)
    sequence = range(len(run.lengths))[sequence]
    steps = (step for step in steps_back(run, layer) if sequence in step.piece.b[step.rows])
    widths = [s.shape[-1] for s in run.pieces[layer][0].probe.initial]
    product = np.eye(sum(widths))
    values = [np.ones(len(product))]
    for step in itertools.islice(steps, max_lag):
        if step.is_random:
            raise ValueError("This cell drew random numbers, so its Jacobian cannot be rebuilt. Record after eval().")
        # One copy of the sequence for each row of the product: a single backward pass multiplies them all.
        copies = np.full(len(product), step.piece.b[step.rows].tolist().index(sequence))
        with undisturbed():
            state = [exact(s[copies], requires_grad=True) for s in step.state]
            new = cat(step.function(exact(step.x[copies]), state), 1)
            found = grad(new, state, Tensor(product), allow_unused=True) if new.requires_grad else [None] * len(state)
        product = np.hstack(_filled(found, state))
        values.append(np.linalg.svdvals(product) if np.isfinite(product).all() else np.full(len(product), np.nan))
    return np.array(values)


def recurrent_matrix(run: Run, layer: int) -> Array | None:
    """W_hh, if the layer is a plain RNN."""
    module = run.calls[-1].module
    module = module.cells[layer] if isinstance(module, Recurrent) else module
    weight = (
        module.weights(layer)[1] if isinstance(module, RNN) else module.weight_hh if type(module) is RNNCell else None
    )
    return None if weight is None else np.asarray(weight, np.float64)


def pascanu_bound(trace: Trace | Run, layer: int = 0, max_lag: int = 100) -> Array:
    """For a plain RNN, no singular value at a lag exceeds ‖W_hh‖ ** lag, since tanh and ReLU have slopes of at most 1.

    The norm is W_hh's largest singular value, not its spectral radius (Pascanu, Mikolov and Bengio, 2013).
    """
    run = as_run(trace)
    if (weight := recurrent_matrix(run, layer)) is None:
        raise ValueError(f"The bound is for a plain RNN, and {run.name} is not one.")
    with np.errstate(over="ignore"):
        return np.asarray(np.linalg.norm(weight, 2) ** np.arange(min(max_lag, run.lengths.max(initial=0)) + 1))


def _shares(run: Run, name: str, by_lag: bool) -> Iterator[tuple[int, Array]]:
    """Pieces of a parameter's gradient, each with the step or the lag that it belongs to."""
    run.require_gradients()

    def parameter(module: Module) -> Tensor:
        if name not in module.state_dict():
            raise KeyError(f"Expected one of {', '.join(module.state_dict())}, got {name!r}.")
        found: Tensor = operator.attrgetter(name)(module)
        return found.requires_grad_()

    for k in range(len(run.pieces)):
        for step in steps_back(run, k, parameter):
            places = (step.piece.lag if by_lag else step.piece.t)[step.rows]
            new, upstream = step.run(), list[Tensor]()
            used = [i for i, s in enumerate(new) if s.requires_grad]
            for i in used:  # c's total includes what came through h, so it replaces that and is not added to it
                new[i].register_hook(lambda _grad, i=i, upstream=upstream: upstream[i])  # type: ignore[misc]
            for place in np.unique(places).tolist():
                upstream[:] = [exact(np.where((places == place)[:, None], total, 0)) for total in step.totals]
                outputs, given = [new[i] for i in used], [upstream[i] for i in used]
                (share,) = grad(outputs, parameter(step.module), given, retain_graph=True, allow_unused=True)
                if share is not None:
                    yield place, share.array


def _summed(run: Run, name: str, count: int, by_lag: bool) -> Array:
    shares = _shares(run, name, by_lag)
    first = list(itertools.islice(shares, 1))  # which checks the name
    out = np.zeros((count, *run.calls[0].module.state_dict()[name].shape))
    for place, share in itertools.chain(first, shares):
        out[place] += share
    return out


def weight_shares(trace: Trace | Run, name: str = "weight_hh_l0") -> Array:
    """(T, *shape): each step's share of a parameter's gradient. The shares add up to what this run gave `.grad`."""
    run = as_run(trace)
    return _summed(run, name, len(run.mask), by_lag=False)


def truncation_error(trace: Trace | Run, name: str = "weight_hh_l0") -> Array:
    """(T + 1,): the norm of what a parameter's gradient loses if only the last k steps count, over its whole norm.

    With a loss on the last step alone, that is the error of truncating backpropagation through time at k steps.
    """
    run = as_run(trace)
    shares = _summed(run, name, run.lengths.max(initial=0) + 1, by_lag=True)
    lost = np.array([norm(total, None) for total in itertools.accumulate(shares[::-1])])[::-1]
    return np.asarray(lost / (lost[0] or 1))


class CellPaths(NamedTuple):
    along_cell: Array
    through_h: Array


def cell_paths(trace: Trace | Run) -> CellPaths:
    """Splits an LSTM's `dc` in two: what came straight from the next c, and what came through this step's h."""
    run = as_run(trace)
    if run.state_names[:2] != ["h", "c"]:
        raise ValueError(f"Expected a cell with the states h and c, got {', '.join(run.state_names)}.")
    through_h = np.zeros(run.dc.shape)
    for k in range(len(run.pieces)):
        for step in steps_back(run, k):
            h, c, *_ = step.run()
            found = grad(h, c, exact(step.totals[0]), allow_unused=True)
            through_h[k, step.piece.t[step.rows], step.piece.b[step.rows]] = _filled(found, [c])[0]
    return CellPaths(run.dc - through_h, through_h)
