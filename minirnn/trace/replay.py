"""Runs single recorded steps again on the tape, in float64, so that any derivative of any cell can be asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from minirnn.autograd.creation import generator
from minirnn.autograd.mode import enable_grad
from minirnn.autograd.products import as_matrix
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.devices import CPU, move
from minirnn.kernels.interface import Array
from minirnn.nn.cells.cell import Cell
from minirnn.nn.module import Module
from minirnn.trace.run import Piece, Run
from minirnn.trace.snapshots import exact_copy


def exact(rows: Array, requires_grad: bool = False) -> Tensor:
    return Tensor(move(rows, CPU).astype(np.float64), requires_grad)


class Step(NamedTuple):
    """One step of one layer and direction, for the sequences that reached it."""

    module: Module  # an exact copy
    function: Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]
    piece: Piece
    rows: slice
    x: Array
    state: list[Array]  # before the step
    totals: list[Array]  # the gradients of the state after it

    @property
    def is_random(self) -> bool:
        return self.rows.start in self.piece.probe.random_states

    def run(self) -> Sequence[Tensor]:
        """The new state, with any dropout masks as they were."""
        with undisturbed():
            if self.is_random:
                generator.bit_generator.state = self.piece.probe.random_states[self.rows.start]
            return self.function(exact(self.x), [exact(s, requires_grad=True) for s in self.state])


@contextmanager
def undisturbed() -> Iterator[None]:
    """An analysis works under `no_grad` too, and uses up no random numbers."""
    before = generator.bit_generator.state
    try:
        with enable_grad():
            yield
    finally:
        generator.bit_generator.state = before


def steps_back(run: Run, k: int, prepare: Callable[[Module], object] = id) -> Iterator[Step]:
    """The steps of one layer and direction, last first. `prepare` is given each copy of the module before its use."""
    if not run.calls[0].probes[0].initial:
        raise ValueError(f"Expected a recurrent layer or a cell, and {run.name} has no state.")
    copies: dict[Module, Any] = {}
    for piece in reversed(run.pieces[k]):
        if piece.module not in copies:
            copies[piece.module] = exact_copy(piece.module)
            prepare(copies[piece.module])
        module, sizes = copies[piece.module], piece.probe.sizes.tolist()
        with enable_grad():
            function = module.step if isinstance(module, Cell) else module.step_of(k)
        x, keys = as_matrix(move(piece.probe.x, CPU)), [("state", name) for name in run.state_names]
        states, totals = [piece.rows(key) for key in keys], [piece.rows(key, gradient=True) for key in keys]
        first = len(x)
        for t in reversed(range(len(sizes))):
            first -= sizes[t]
            rows = slice(first, first + sizes[t])
            before = [s[first - sizes[t - 1] :] for s in states] if t else map(as_matrix, piece.probe.initial)
            state = [move(s[: sizes[t]], CPU) for s in before]
            yield Step(module, function, piece, rows, x[rows], state, [total[rows] for total in totals])
