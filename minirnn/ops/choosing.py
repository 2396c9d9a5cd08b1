"""Operations that choose, at each element, one value or another. The gradient goes to the one that was chosen."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from minirnn import autograd
from minirnn.autograd.dtypes import boolean
from minirnn.autograd.tape import Op, Value, apply
from minirnn.kernels import on_cpu
from minirnn.kernels.quiet import quietly
from minirnn.ops.operands import Operand, checked, promote, promote_pair, same_device

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """`a` where the boolean tensor `condition` is true, and `b` elsewhere. The three are broadcast to one shape."""
    if checked(condition).dtype != boolean:
        raise RuntimeError(f"Expected the condition to be a boolean tensor, got {condition.dtype}.")
    operands = list(promote_pair(a, b))
    for i, x in enumerate(operands):
        if isinstance(x, autograd.Tensor) and type(x.array) is not type(condition.array):
            if x.ndim:
                same_device(x, condition)
            operands[i] = x.to(condition.device)  # a single number follows the condition
    return apply(WHERE, *operands, condition)


WHERE: Op = Op(
    "where",
    on_cpu("where", quietly(lambda a, b, condition: np.where(condition, a, b))),
    lambda grad, out, a, b, condition: WHERE(grad, 0, condition),
    lambda grad, out, a, b, condition: WHERE(0, grad, condition),
    keeps=["third", "third"],
    fresh=True,
)
LEAK: Op = Op(  # leaky_relu is LEAK(x, x, slope)
    "leak",
    on_cpu("leak", quietly(lambda x, test, slope: np.where(test > 0, x, slope * x))),
    lambda grad, out, x, test, slope: LEAK(grad, test, slope),
    lambda grad, out, x, test, slope: None,  # a small change in the test changes nothing
    keeps=["second"],
    fresh=True,
)


def maximum(a: Operand, b: Operand) -> Tensor:
    """The larger of `a` and `b`, element by element. In a tie, each gets half of the gradient."""
    a, b = promote_pair(a, b)
    return apply(MAXIMUM, a, b)


def _unless_beaten(grad: Value, is_beaten: Value, is_tied: Value) -> Value:
    return WHERE(0, WHERE(grad / 2, grad, is_tied), is_beaten)


MAXIMUM = Op(
    "maximum",
    quietly(np.maximum),
    lambda grad, out, a, b: _unless_beaten(grad, a < b, a == b),
    lambda grad, out, a, b: _unless_beaten(grad, b < a, a == b),
    keeps=["first second", "first second"],
)


def minimum(a: Operand, b: Operand) -> Tensor:
    """The smaller of `a` and `b`, element by element. In a tie, each gets half of the gradient."""
    a, b = promote_pair(a, b)
    return apply(MINIMUM, a, b)


MINIMUM = Op(
    "minimum",
    quietly(np.minimum),
    lambda grad, out, a, b: _unless_beaten(grad, a > b, a == b),
    lambda grad, out, a, b: _unless_beaten(grad, b > a, a == b),
    keeps=["first second", "first second"],
)


def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Each element of `x`, brought to at least `min` and at most `max`. One that moves has a gradient of 0."""
    if min is None and max is None:
        raise RuntimeError("Expected min, max or both, got neither.")
    if type(min) in (int, float) and type(max) in (int, float) and checked(x).is_floating_point():
        return apply(CLAMP, x, min, max)
    if isinstance(min, autograd.Tensor) and isinstance(max, autograd.Tensor):
        x, min, max = promote(checked(x), min, max)  # all three at once: two at a time may give another type
    return clamp_by_parts(checked(x), min, max)


CLAMP = Op(
    "clamp",
    quietly(lambda x, low, high: np.minimum(np.maximum(x, low), high)),
    lambda grad, out, x, low, high: WHERE(0, grad, (x < low) | (x > high)),
    keeps=["input"],
)


def clamp_by_parts(x: Tensor, min: Operand | None, max: Operand | None) -> Tensor:
    if min is not None:
        x = where(_or_nan(x < min, min), min, x)
    if max is not None:
        x = where(_or_nan(x > max, max), max, x)
    return x


def _or_nan(is_beyond: Tensor, bound: Operand) -> Tensor:
    """A bound that is NaN gives NaN, though no comparison with it is true."""
    is_nan = bound != bound
    return is_beyond if is_nan is False else is_beyond | is_nan


def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`x`, with the number `value` wherever the boolean tensor `mask` is true."""
    if not checked(x).is_floating_point():  # a float would take x through float32, which rounds large integers
        value = value.to(x.dtype) if isinstance(value, autograd.Tensor) else x.dtype.type(value)
    return where(mask, value, x).to(x.dtype)
