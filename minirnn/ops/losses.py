"""The losses that are one operation each, with their derivatives. nn/losses.py checks their arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minirnn import kernels
from minirnn.autograd.kernel_op import KernelOp
from minirnn.autograd.tape import Op, Sources, apply, wrap
from minirnn.autograd.tensor import Tensor
from minirnn.kernels import on_cpu
from minirnn.kernels.interface import Array, Shape
from minirnn.kernels.quiet import quietly
from minirnn.ops.arithmetic import DIV, MUL, SUB
from minirnn.ops.choosing import where
from minirnn.ops.pointwise import SIGMOID
from minirnn.ops.shapes import EXPAND

# ---- For classes: the loss of each row. A target of -1 marks a row that is ignored.

NLL: Op = Op(
    "nll",
    lambda log_p, targets, C: kernels.basics(log_p).negative_at(log_p, targets),
    lambda grad, out, log_p, targets, C: PLACE_NEGATIVE(grad, targets, C),
    fresh=True,
)
PLACE_NEGATIVE: Op = Op(
    "place_negative",
    lambda values, targets, C: kernels.basics(values).place_negative(values, targets, C),
    lambda grad, out, values, targets, C: NLL(grad, targets, C),
)


def nll_rows(log_p: Tensor, targets: Array) -> Tensor:
    return apply(NLL, log_p, targets, log_p.array.shape[1])


class CrossEntropy(KernelOp):
    """The loss of each row of (N, C) logits."""

    name = "cross_entropy"

    def __init__(self, targets: Array) -> None:
        self.targets = targets

    def definition(self, *inputs: Tensor) -> Sequence[Tensor]:
        logits = where(wrap(self.targets[:, None] >= 0), inputs[0], 0)  # an ignored row may hold NaN
        return [nll_rows(logits.log_softmax(1), self.targets)]

    def kernel_forward(self, needs_grad: bool, *inputs: Array) -> tuple[Sequence[Array], Sequence[Array | None]]:
        losses, softmax_minus_onehot = self.kernels.cross_entropy(inputs[0], self.targets, needs_grad)
        return [losses], [softmax_minus_onehot]

    def kernel_backward(
        self, inputs: Sequence[Any], saved: Sequence[Any], grads: dict[int, Array], needed: Sources
    ) -> list[Array]:
        (softmax_minus_onehot,) = saved
        dlosses = np.where(self.targets >= 0, grads[0], 0)  # the mean of no rows sends back inf, and 0 * inf is NaN
        return [MUL.forward(softmax_minus_onehot, dlosses[:, None])]


def cross_entropy_rows(logits: Tensor, targets: Array) -> Tensor:
    return CrossEntropy(targets)(logits)[0]


# ---- For values


def _binary_cross_entropy(x: Array, target: Array) -> Array:
    """Whichever way x leans, the loss of the other answer is larger by |x|."""
    least = np.log1p(np.exp(-np.abs(x)))
    losses: Array = least + target * np.maximum(-x, 0) + (1 - target) * np.maximum(x, 0)
    return losses


BINARY_CROSS_ENTROPY = Op(
    "binary_cross_entropy",
    on_cpu("binary_cross_entropy", quietly(_binary_cross_entropy)),
    lambda grad, out, x, target: MUL(SUB(SIGMOID(x), target), grad),
    lambda grad, out, x, target: -grad * x,
    keeps=["first second", "first"],
    fresh=True,
)


# ---- Means, over a count that may leave out the rows that were ignored


def _mean(losses: Array, count: int, shape: Shape) -> Array:
    every_axis = tuple(range(losses.ndim))
    return DIV.forward(kernels.basics(losses).total(losses, every_axis, False), count)


MEAN = Op(
    "mean",
    on_cpu("mean", _mean),
    on_cpu("mean_backward", lambda grad, out, losses, count, shape: EXPAND((grad / count)[...], shape)),
)
MEAN_SQUARE = Op(
    "mean_square",
    lambda error, count: DIV.forward(kernels.basics(error).sum_of_squares(error), count),
    lambda grad, out, error, count: MUL(error, grad * 2 / count),
    keeps=["input"],
    fresh=True,
)
