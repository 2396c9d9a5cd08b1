"""Arithmetic on two tensors, or on a tensor and a number, with a derivative for each of the two.

The operands are broadcast to one shape, as in NumPy. A rule can ignore that: the tape undoes it.
Read `on_cpu(name, f)` and `quietly(f)` as just f: one is for speed, and the other turns off NumPy's warnings.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from minirnn.autograd.dtypes import get_default_dtype
from minirnn.autograd.tape import Op, Value, apply
from minirnn.kernels import on_cpu
from minirnn.kernels.interface import Array
from minirnn.kernels.quiet import quietly
from minirnn.ops.operands import Operand, promote_pair
from minirnn.ops.pointwise import LOG

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor


def add(a: Operand, b: Operand) -> Tensor:
    """The sum of `a` and `b`, element by element: the same as `a + b`."""
    a, b = promote_pair(a, b)
    return apply(ADD, a, b)


ADD = Op(
    "add",
    on_cpu("add", quietly(np.add)),
    lambda grad, out, a, b: grad,
    lambda grad, out, a, b: grad,
)


def sub(a: Operand, b: Operand) -> Tensor:
    """`a` minus `b`, element by element: the same as `a - b`."""
    a, b = promote_pair(a, b)
    return apply(SUB, a, b)


SUB = Op(
    "sub",
    on_cpu("sub", quietly(np.subtract)),
    lambda grad, out, a, b: grad,
    lambda grad, out, a, b: -grad,
)


def mul(a: Operand, b: Operand) -> Tensor:
    """The product of `a` and `b`, element by element: the same as `a * b`."""
    a, b = promote_pair(a, b)
    return apply(MUL, a, b)


MUL = Op(
    "mul",
    on_cpu("mul", quietly(np.multiply)),
    on_cpu("mul_da", lambda grad, out, a, b: grad * b),
    on_cpu("mul_db", lambda grad, out, a, b: grad * a),
    keeps=["second", "first"],
    fresh=True,
)


def div(a: Operand, b: Operand) -> Tensor:
    """`a` divided by `b`, element by element: the same as `a / b`. Integers give floats."""
    a, b = promote_pair(a, b)
    return apply(DIV, a, b)


def _divide(a: Any, b: Any) -> Array:
    is_floating = np.result_type(a, b).kind == "f"
    quotient: Array = np.divide(a, b, dtype=None if is_floating else get_default_dtype())
    return quotient


DIV = Op(
    "div",
    on_cpu("div", quietly(_divide)),
    on_cpu("div_da", lambda grad, out, a, b: grad / b),
    lambda grad, out, a, b: -grad * (a / b) / b,
    keeps=["second", "first second"],
    fresh=True,
)


def pow(a: Operand, b: Operand) -> Tensor:
    """`a` to the power of `b`, element by element: the same as `a ** b`."""
    a, b = promote_pair(a, b)
    return apply(POW, a, b)


def _by_base(grad: Value, out: Value, a: Value, b: Value) -> Value:
    exponent = b - 1 + (b == 0)  # the derivative of a ** 0 is 0, and not 0 * inf at a = 0
    return grad * b * a**exponent


def _by_exponent(grad: Value, out: Value, a: Value, b: Value) -> Value:
    base = a + (a == 0)  # the derivative of 0 ** b is 0, and not 0 * log(0)
    return grad * out * LOG(base)


POW = Op("pow", quietly(np.power), _by_base, _by_exponent, keeps=["first second", "out first"])


def floor_divide(a: Operand, b: Operand) -> Tensor:
    """`a` divided by `b` and rounded down: the same as `a // b`. It has no derivative."""
    a, b = promote_pair(a, b)
    return apply(FLOOR_DIVIDE, a, b)


FLOOR_DIVIDE = Op("floor_divide", quietly(np.floor_divide))


def remainder(a: Operand, b: Operand) -> Tensor:
    """What is left when `a` is divided by `b`, with the sign of b: the same as `a % b`."""
    a, b = promote_pair(a, b)
    return apply(REMAINDER, a, b)


REMAINDER = Op(
    "remainder",
    quietly(np.remainder),
    lambda grad, out, a, b: grad,
    lambda grad, out, a, b: -grad * FLOOR_DIVIDE(a, b),
    keeps=["", "first second"],
)
