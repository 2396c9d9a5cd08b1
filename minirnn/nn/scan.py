"""One layer in one direction, over packed rows: as a loop on the tape, and as one tape entry run by the kernels."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minirnn.autograd.fused import Fused
from minirnn.autograd.shapes import cat
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import KEPT, Array, Block, Weights
from minirnn.nn.cells.cell import State
from minirnn.nn.cells.layer_cells import CELLS, layer_step

BLOCK_ROWS = 2048  # a kernel call takes about this many: enough for large products, and few enough to stay in cache


def unroll(step: Callable[[Tensor, State], State], x: Tensor, state: State, sizes: Array) -> Sequence[Tensor]:
    """The reference path. x is (N, I) and each state is (B, H). Returns y and each sequence's last state."""
    ys, ended = [], []
    for x_t in x.split(sizes.tolist() or [0]):
        if len(x_t) < len(state[0]):  # the last sequences have no more steps
            ended.append([s[len(x_t) :] for s in state])
            state = [s[: len(x_t)] for s in state]
        state = step(x_t, state)
        ys.append(state[0])
    return [cat(ys), *(cat(parts) for parts in zip(state, *reversed(ended), strict=True))]


class FusedScan(Fused):
    """`unroll` for a built-in cell. The inputs are x, h0, c0 or None, and the six `Weights`."""

    def __init__(self, cell: str, sizes: Array) -> None:
        self.name, self.cell, self.sizes = cell, cell, sizes

    def definition(self, *inputs: Any) -> Sequence[Tensor]:
        x, h, c, *weights = inputs
        return unroll(layer_step(self.cell, weights), x, [h] if c is None else [h, c], self.sizes)

    def blocks(self, weights: Weights, y: Array, kept: Array | None) -> list[tuple[slice, Block]]:
        """Cuts the steps into blocks of about equal rows."""
        N = len(y)
        if N <= BLOCK_ROWS:
            return [(slice(0, N), Block(self.cell, self.sizes, weights, y, kept))] if N else []
        starts, count = [0, *self.sizes.cumsum().tolist()], -(-N // BLOCK_ROWS)
        edges = sorted({bisect.bisect_left(starts, N * i // count) for i in range(count + 1)})
        blocks = []
        for first, last in itertools.pairwise(edges):
            rows = slice(starts[first], starts[last])
            part = None if kept is None else kept[rows]
            blocks.append((rows, Block(self.cell, self.sizes[first:last], weights, y[rows], part)))
        return blocks

    def kernel_forward(self, needs_grad: bool, *inputs: Any) -> tuple[Sequence[Array], Sequence[Array | None]]:
        x, h0, c0, *weights = inputs
        k, (B, P), N = self.kernels, h0.shape, len(x)
        H = P if c0 is None else c0.shape[1]
        hs = k.empty((B + N, P), x)  # h0 and then y, so that the rows of h_prev are in here too
        kept = k.empty((N, KEPT[self.cell] * H), x) if needs_grad and KEPT[self.cell] else None
        hs[:B], y = h0, hs[B:]
        h, c = h0.copy(), None if c0 is None else c0.copy()
        for rows, block in self.blocks(Weights(*weights), y, kept):
            k.scan_forward(block, x[rows], h, c)
        return [y, h] if c is None else [y, h, c], [hs, kept]

    def kernel_backward(
        self, inputs: list[Any], kept: list[Any], grads: list[Any], needed: list[bool]
    ) -> Sequence[Array | None]:
        (x, h0, c0, *weights), (hs, gates), (dy, *dstate) = inputs, kept, grads
        k, w, B = self.kernels, Weights(*weights), len(h0)
        dh, dc = _own(dstate[0], h0), None if c0 is None else _own(dstate[1], c0)
        needs_dx, needs_dh0, _, needs_ih, needs_hh, *_, needs_hr = needed
        dx = k.empty(x.shape, x) if needs_dx else None
        dw_ih = dw_hh = dw_hr = None
        H = len(w.w_hh) // len(CELLS[self.cell].gate_names)
        sums = np.zeros_like(x, shape=11 * H)
        before = self.rows_before(B)

        for rows, block in reversed(self.blocks(w, hs[B:], gates)):
            h_prev = hs[rows] if before is None else k.take_rows(hs, before[rows])
            d = k.scan_backward(block, h_prev, None if dy is None else dy[rows], dh, dc, needs_dh0 or rows.start > 0)
            # Nothing below is recurrent, so each is one large product over all the block's steps.
            sums += d.sums
            if dx is not None:
                k.matmul(d.dxw, w.w_ih, out=dx[rows])
            if needs_ih:
                dw_ih = k.matmul(d.dxw.T, x[rows], dw_ih, out=dw_ih)
            if needs_hh:
                dw_hh = k.matmul(d.dhw.T, h_prev, dw_hh, out=dw_hh)
            if needs_hr and d.dh is not None and d.m is not None:
                dw_hr = k.matmul(d.dh.T, d.m, dw_hr, out=dw_hr)

        db_ih, db_hh = sums[: len(w.w_hh)], sums[4 * H if self.cell == "gru" else 0 :][: len(w.w_hh)]
        found = [dx, dh, dc, dw_ih, dw_hh, db_ih.copy(), db_hh.copy(), sums[8 * H :], dw_hr]
        return [
            None if not need else np.zeros_like(value) if grad is None else grad
            for value, grad, need in zip(inputs, found, needed, strict=True)
        ]

    def rows_before(self, B: int) -> Array | None:
        """For each row of y, the row of hs with the same sequence's step before. None for a full batch: the same."""
        if len(self.sizes) == 0 or self.sizes[-1] == B:
            return None
        ended = np.repeat(B - np.append(B, self.sizes[:-1]), self.sizes)
        return np.arange(len(ended)) + ended


def _own(grad: Array | None, state: Array) -> Array:
    """A final state's gradient, in memory that the kernel may write to."""
    return np.zeros_like(state, order="C") if grad is None else grad.copy()
