"""One layer in one direction, as one entry on the tape: the scan forward, and backpropagation through time.

A row is one step of one sequence. There are N in all, in the order of time, and a full batch has N = T * B.
h is P wide, and P is H unless the layer has a projection.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from minirnn.autograd.kernel_op import KernelOp
from minirnn.autograd.tape import Sources
from minirnn.autograd.tensor import Tensor
from minirnn.kernels import blocks, cpu
from minirnn.kernels.interface import Array, Block, CellKind, Gradients, Shape, State, Weights
from minirnn.nn.scan.probes import Probe, show_gates, show_gradients
from minirnn.nn.scan.unrolled import Step, unroll


class Needs(NamedTuple):
    """Which inputs need a gradient."""

    x: object
    h0: object
    c0: object
    w_ih: object
    w_hh: object
    b_ih: object
    b_hh: object
    w_ch: object
    w_hr: object


class KernelScan(KernelOp):
    """`unroll`, for a cell that the kernels know and at least one row. It is called as (x, h0, c0, *weights).

    x is (..., I), and each state is (..., H) with B rows. A state of None stands for zeros.
    `step_with(cell, weights)` gives the cell's Python equations.
    """

    borrows_output = True  # y is also the next step's h_prev

    def __init__(
        self, cell: CellKind, step_with: Callable[[CellKind, Sequence[Any]], Step], sizes: Array, probe: Probe | None
    ) -> None:
        self.name = cell.name
        self.cell = cell
        self.step_with = step_with
        self.sizes = sizes
        self.probe = probe

    def leading_of(self, x: Array) -> Shape:
        """A zero state's leading dimensions, which are all but its width: (1, B), or (1,) if x is (T, I)."""
        return (1, self.sizes.item(0)) if x.ndim == 3 else (1,)

    def definition(self, *inputs: Any) -> Sequence[Tensor]:
        x, h0, c0, *weights = inputs
        state = [h0, c0]
        if h0 is None:
            GH, P = weights[1].shape
            leading = self.leading_of(x.array)
            state = [x.new_zeros(*leading, P), x.new_zeros(*leading, GH // len(self.cell.gates))]
        return unroll(self.step_with(self.cell, weights), x, state[: len(self.cell.states)], self.sizes, self.probe)

    def kernel_forward(self, needs_grad: bool, *inputs: Any) -> tuple[Sequence[Array], Sequence[Array | None]]:
        x, h0, c0 = inputs[:3]
        weights = inputs[3:]
        self.leading = self.leading_of(x) if h0 is None else h0.shape[:-1]
        saves = needs_grad or self.probe is not None
        y, h, c, hs, gates = self.kernels.scan_forward(self.cell, self.sizes, weights, x, (h0, c0), self.leading, saves)
        if self.probe:
            show_gates(self.probe, self.cell, self.kernels.copy(y).reshape(-1, y.shape[-1]), gates)
        return (y, h) if c is None else (y, h, c), (hs, gates)

    def kernel_backward(
        self, inputs: Sequence[Any], saved: Sequence[Any], grads: dict[int, Array], needed: Sources
    ) -> Sequence[Array | None]:
        x = inputs[0]
        weights = Weights(*inputs[3:])
        hs, gates = saved  # hs is h0's B rows and then y's N, so hs[:N] is each row's h_prev and hs[B:] is y
        rows = x.reshape(-1, x.shape[-1])
        N = len(rows)
        B = len(hs) - N
        block = Block(self.cell, self.sizes, weights, rows, hs[B:], gates)  # here, all the steps
        dy = grads[0].reshape(N, -1) if 0 in grads else None  # the outputs are y, h and c, in that order
        dstate = grads.get(1), grads.get(2)  # None stands for zeros
        needs = Needs(*needed)

        is_full = self.sizes.item(-1) == B  # every sequence reaches the last step
        if N >= cpu.BLOCK and (found := self.in_one_kernel(needs, block, hs, dy, dstate)):
            d = found
        elif is_full and N <= self.kernels.block_rows(weights):
            d = self.through_time(needs, block, hs[:N], dy, dstate)
        else:  # ragged, or too long for its gradients to stay in cache
            d = blocks.backward(self.kernels, partial(self.through_time, needs), block, hs, dy, dstate, bool(needs.x))
        dx = None if d.dx is None else d.dx.reshape(x.shape)
        return dx, *d[1:]  # `Gradients` is in the order of the inputs

    def through_time(
        self,
        needs: Needs,
        block: Block,
        h_prev: Array,
        dy: Array | None,
        dstate: State,
        first_row: int = 0,
        into: Array | None = None,
    ) -> Gradients:
        """Backpropagation through time: from the gradients of y and of the last state, to those of all the inputs.

        A block of a longer scan also gives the number of its first row, and the part of dx that it is to write `into`.
        """
        matmul = self.kernels.matmul

        # Only this call goes back through time. It gives the gradients of each step's products, xw and hw.
        needs_dh0 = bool(needs.h0 or first_row)
        steps = self.kernels.scan_backward(block, h_prev, dy, dstate, self.leading, needs_dh0, bool(self.probe))
        if self.probe:
            show_gradients(self.probe, self.cell, first_row, steps.dxw, steps.dh, steps.dc)

        # The rest is not recurrent: each is one product over all the steps.
        dx = matmul(steps.dxw, block.weights.w_ih, out=into) if needs.x else None  # (N, I)
        dw_ih = matmul(steps.dxw.T, block.x) if needs.w_ih else None  # (G * H, I)
        dw_hh = matmul(steps.dhw.T, h_prev) if needs.w_hh else None  # (G * H, P)
        dw_hr = None
        if needs.w_hr and steps.dh is not None and steps.m is not None:  # h is projected
            dw_hr = matmul(steps.dh.T, steps.m)  # (P, H)
        return Gradients(dx, steps.dh0, steps.dc0, dw_ih, dw_hh, steps.db_ih, steps.db_hh, steps.dw_ch, dw_hr)

    def in_one_kernel(self, needs: Needs, block: Block, hs: Array, dy: Array | None, dstate: State) -> Gradients | None:
        """Only for speed: `through_time` in one call, where the CPU has a kernel that suits the scan."""
        if self.kernels is not cpu:
            return None
        found = cpu.backward_in_blocks(block, hs, dy, dstate, self.leading, needs, bool(self.probe))
        if found and self.probe:
            show_gradients(self.probe, self.cell, 0, *found[1])
        return found[0] if found else None
