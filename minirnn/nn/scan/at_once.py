"""A short call of a whole RNN, LSTM or GRU as one entry on the tape, on the CPU. It is only for speed.

At small sizes, Python costs more than the arithmetic, and it is paid again for each layer, each direction and each
order of rows. pyx/stack.pxi does all of those in one call. stack.py is its definition, and runs every other case.
"""

import contextvars
import copy
from collections.abc import Sequence
from typing import Any

from minirnn import kernels
from minirnn.autograd.kernel_op import KernelOp
from minirnn.autograd.tape import Sources
from minirnn.autograd.tensor import Tensor
from minirnn.kernels import cpu, native
from minirnn.kernels.interface import Array
from minirnn.nn.scan.packing import Batch, Lengths, checked_lengths
from minirnn.nn.scan.probes import observers
from minirnn.nn.scan.stack import RecurrentStack
from minirnn.nn.scan.states import bare

SHORT_ROWS = 2048  # a call of this many rows is short
SHORT_SIZE = 1 << 19  # and so is one whose inputs and gates are no more numbers than this


def run_at_once(
    layer: RecurrentStack[Any], x: Tensor, hx: Any, lengths: Lengths | None, T: int, B: int
) -> Sequence[Tensor] | None:
    """y and the final state of a built-in layer. None unless the call is short, on the CPU and with no dropout."""
    if T * B > SHORT_ROWS and T * B * (layer.input_size + len(layer._kind.gates) * layer.hidden_size) > SHORT_SIZE:
        return None
    if T * B == 0 or (layer.dropout and layer.training) or kernels.compiled(x.array) is not cpu:
        return None
    if lengths is not None:
        lengths = checked_lengths(lengths, B)
    stack = KernelStack(layer, native.extension(x.array.dtype), T, B, lengths)
    if stack.packing.N == 0:  # no sequence has a step, or a length is out of range
        return None
    h0 = c0 = None
    if hx is not None:
        state = layer._checked_state(hx, x, B if x.array.ndim == 3 else None)
        h0, c0 = state if len(state) == 2 else (state[0], None)
    try:
        return stack(x, h0, c0, *[getattr(layer, name) for name in layer._shapes])
    except (AttributeError, TypeError, ValueError):  # the kernel has refused a weight, so find out which, and say why
        for k in range(len(layer._slots)):
            layer.weights(k, x)
        raise


class KernelStack(KernelOp):
    """It is called as (x, h0, c0, *weights), with the weights in the order of the layer's slots."""

    borrows_output = True

    def __init__(self, layer: RecurrentStack[Any], extension: Any, T: int, B: int, lengths: Array | None) -> None:
        self.name = layer._kind.name
        self.layer = layer
        self.extension = extension
        self.batch = T, B, layer.batch_first, lengths  # the arguments of a Batch
        self.packing = extension.Packing(T, B, lengths, layer.batch_first, layer.reverse, layer.bidirectional)
        self.settings = layer._kind, self.packing, layer._slots, len(layer.directions)

    def definition(self, *inputs: Any) -> Sequence[Tensor]:
        x, h0, c0, *weights = inputs
        layer = copy.copy(self.layer)
        vars(layer).update(zip(layer._shapes, weights, strict=True), dropout=0)
        hx = None if h0 is None else bare([h0, c0][: len(layer.state_sizes)])
        unwatched = contextvars.copy_context()
        unwatched.run(observers.set, ())  # to a trace, this would be one more call of the layer
        y, final = unwatched.run(layer._in_any_order, x, hx, Batch(*self.batch), is_batched=x.ndim == 3)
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
