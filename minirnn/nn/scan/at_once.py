"""A short call of a whole RNN, LSTM or GRU as one entry on the tape, on the CPU. It is only for speed.

At small sizes, Python costs more than the arithmetic, and it is paid again for each layer, each direction and each
order of rows. pyx/stack.pxi does all of those in one call. stack.py is its definition, and runs every other case.
"""

import copy
from collections.abc import Sequence
from typing import Any

from minirnn.autograd.kernel_op import KernelOp
from minirnn.autograd.tape import Sources
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import Array
from minirnn.nn.scan.packing import Batch
from minirnn.nn.scan.states import bare


class KernelStack(KernelOp):
    """It is called as (x, h0, c0, *weights), with the weights in the order of the layer's slots."""

    borrows_output = True

    def __init__(self, layer: Any, extension: Any, packing: Any, batch: tuple[int, int, bool, Array | None]) -> None:
        self.name = layer._kind.name
        self.layer = layer
        self.extension = extension
        self.batch = batch  # a Batch's arguments
        self.settings = layer._kind, packing, layer._slots, len(layer.directions)

    def definition(self, *inputs: Any) -> Sequence[Tensor]:
        x, h0, c0, *weights = inputs
        layer = copy.copy(self.layer)
        vars(layer).update(zip(layer._shapes, weights, strict=True), dropout=0)
        hx = None if h0 is None else bare([h0, c0][: len(layer.state_sizes)])
        y, final = layer._in_any_order(x, hx, Batch(*self.batch), is_batched=x.ndim == 3)
        return [y, *final]

    def kernel_forward(self, needs_grad: bool, *inputs: Any) -> tuple[Sequence[Array], Sequence[Array | None]]:
        x, h0, c0 = inputs[:3]
        y, h, c, saved = self.extension.stack_forward(*self.settings, x, h0, c0, inputs[3:], needs_grad)
        return (y, h) if c is None else (y, h, c), saved

    def kernel_backward(
        self, inputs: Sequence[Any], saved: Sequence[Any], grads: dict[int, Array], needed: Sources
    ) -> Sequence[Array | None]:
        upstream = grads.get(0), grads.get(1), grads.get(2)  # of y, h and c. None stands for zeros
        gradients: list[Array | None] = self.extension.stack_backward(
            *self.settings, inputs[0], tuple(inputs[3:]), saved, *upstream, needed
        )
        return gradients
