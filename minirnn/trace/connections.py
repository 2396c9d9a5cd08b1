"""Connectivity: which earlier inputs a prediction depends on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minirnn.autograd.backprop import grad
from minirnn.autograd.products import as_matrix
from minirnn.autograd.shapes import cat
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import Array
from minirnn.nn.cells.cell import Cell, bare
from minirnn.nn.module import Module
from minirnn.trace.flow import norm
from minirnn.trace.recording import Trace, as_run
from minirnn.trace.replay import exact, undisturbed
from minirnn.trace.run import Run
from minirnn.trace.snapshots import exact_copy


def connectivity(trace: Trace | Run, step: int | Sequence[int] = -1, readout: Any = None, sequence: int = 0) -> Array:
    """(T,): how much each input moves the prediction y[step] @ readout, as the norm of the gradient, without dropout.

    The readout is a row of the output layer's weight. With none, the prediction is the length of y[step].
    For several steps, give one readout or one for each: the result is then (steps, T).
    """
    run = as_run(trace)
    sequence = range(len(run.lengths))[sequence]
    real = np.arange(run.lengths[sequence])
    steps = real[np.atleast_1d(step)]
    exacts = {module: exact_copy(module).eval() for module in {call.module for call in run.calls}}
    out = np.zeros((len(steps), len(run.mask)))
    for start in range(0, len(steps), 32):  # one copy of the sequence for each prediction
        chosen = steps[start : start + 32]
        stop = len(real) if any(run.calls[0].directions) else chosen.max() + 1
        with undisturbed():
            x, y = _run_again(run, exacts, sequence, len(chosen), stop)
            y = y[chosen, np.arange(len(chosen))]
            if readout is None:
                direction = y.array / np.maximum(norm(y.array), 1e-300)[:, None]
            elif np.shape(readout) not in (y.shape[1:], (len(steps), y.shape[1])):
                raise ValueError(
                    f"Expected a readout of width {y.shape[1]}, or one for each step, got {np.shape(readout)}."
                )
            else:
                direction = np.broadcast_to(np.asarray(readout), (len(steps), y.shape[1]))[start : start + 32]
            out[start : start + 32, :stop] = norm(np.asarray(grad(y, x, exact(direction))[0])).T
    return out if np.ndim(step) else out[0]


def _run_again(run: Run, modules: dict[Module, Any], sequence: int, copies: int, stop: int) -> tuple[Tensor, Tensor]:
    """Copies of one sequence side by side, up to a step: x and y, both (stop, copies, width)."""
    inputs = run.in_input_order([(0, piece, np.asarray(Tensor(as_matrix(piece.probe.x)))) for piece in run.pieces[0]])
    x = exact(inputs[0, :stop][:, [sequence] * copies], requires_grad=True)
    place = run.calls[0].batch.as_given(np.arange(len(run.lengths))).tolist().index(sequence)
    initial = [[as_matrix(s)[[place] * copies] for s in probe.initial] for probe in run.calls[0].probes]
    state = [cat([exact(s)[None] for s in parts]) for parts in zip(*initial, strict=True)]
    ys, start = [], 0
    for call in run.calls:
        module, part = modules[call.module], x[start : start + call.batch.lengths_as_given()[sequence]]
        start += len(part)
        if not len(part):
            continue
        module.batch_first = False
        if not state:  # a TCN
            ys.append(module(part))
        elif isinstance(module, Cell):
            state = [s[None] for s in module.step(part[0], [s[0] for s in state])]
            ys.append(state[0])
        else:
            y, new = module(part, bare(state))
            state = list(new) if isinstance(new, tuple) else [new]
            ys.append(y)
    return x, cat(ys)
