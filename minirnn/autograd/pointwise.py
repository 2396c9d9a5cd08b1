"""Operations on each element, each with its derivative under it. The tape undoes any broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from minirnn import autograd, kernels
from minirnn.autograd.dtypes import Operand, boolean, checked, floating, get_default_dtype, pair, promote, same_device
from minirnn.autograd.operation import Op, apply
from minirnn.kernels.devices import move
from minirnn.kernels.elementwise import elementwise, quietly
from minirnn.kernels.interface import Array

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor

    Rule = Callable[..., Tensor]
    Unary = Callable[[Tensor], Tensor]
    Binary = Callable[[Operand, Operand], Tensor]

F = TypeVar("F", bound=Callable[..., Any])
ON_KERNELS = {"add", "sub", "mul", "div", "tanh", "sigmoid", "softplus"}


def _op(name: str, forward: Callable[..., Any], rules: tuple[Rule, ...], on_arrays: bool) -> Op:
    function = elementwise(name, forward) if name in ON_KERNELS else quietly(forward)
    return Op(name, function, *rules, on_arrays=on_arrays)


def _named(function: F, name: str) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each element."
    return function


def method(op: Op) -> Unary:
    """As a function, which can be a method of Tensor."""
    return _named(lambda x: apply(op, (checked(x),))[0], op.name)


def unary(name: str, forward: Callable[..., Any], *rule: Rule, floats: bool = True, on_arrays: bool = False) -> Unary:
    op = _op(name, forward, rule, on_arrays)
    return _named(lambda x: apply(op, (floating(x),))[0], name) if floats else method(op)


def binary(name: str, forward: Callable[..., Any], *rules: Rule, on_arrays: bool = False) -> Binary:
    op = _op(name, forward, rules, on_arrays)
    return _named(lambda a, b: apply(op, pair(a, b))[0], name)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))  # exp may overflow to inf, and then this is exactly 0


def _divide(a: Any, b: Any) -> Any:
    return np.divide(a, b, dtype=None if np.result_type(a, b).kind == "f" else get_default_dtype())


# fmt: off
add: Binary = binary("add", np.add,
                     lambda grad, _out, _a, _b: grad,
                     lambda grad, _out, _a, _b: grad, on_arrays=True)
sub: Binary = binary("sub", np.subtract,
                     lambda grad, _out, _a, _b: grad,
                     lambda grad, _out, _a, _b: -grad, on_arrays=True)
mul: Binary = binary("mul", np.multiply,
                     lambda grad, _out, _a, b: grad * b,
                     lambda grad, _out, a, _b: grad * a, on_arrays=True)
div: Binary = binary("div", _divide,
                     lambda grad, _out, _a, b: grad / b,
                     lambda grad, _out, a, b: -grad * (a / b) / b, on_arrays=True)
pow: Binary = binary("pow", np.power,  # the comparisons keep 0 * inf out of the derivatives of a ** 0 and 0 ** b
                     lambda grad, _out, a, b: grad * b * a ** (b - 1 + (b == 0)),
                     lambda grad, out, a, b: grad * out * log(promote(a + (a == 0), b)[0]))
maximum: Binary = binary("maximum", np.maximum,  # a tie is shared
                         lambda grad, _out, a, b: where(a < b, 0, where(a == b, grad / 2, grad)),
                         lambda grad, _out, a, b: where(b < a, 0, where(a == b, grad / 2, grad)))

neg: Unary = unary("neg", np.negative,
                   lambda grad, _out, _x: -grad, floats=False, on_arrays=True)
abs: Unary = unary("abs", np.abs,
                   lambda grad, _out, x: grad * sign(x), floats=False)
exp: Unary = unary("exp", np.exp,
                   lambda grad, out, _x: grad * out, on_arrays=True)
log: Unary = unary("log", np.log,
                   lambda grad, _out, x: grad / x, on_arrays=True)
sqrt: Unary = unary("sqrt", np.sqrt,
                    lambda grad, out, _x: grad / (2 * out), on_arrays=True)
sin: Unary = unary("sin", np.sin,
                   lambda grad, _out, x: grad * cos(x))
cos: Unary = unary("cos", np.cos,
                   lambda grad, _out, x: -grad * sin(x))
tanh: Unary = unary("tanh", np.tanh,
                    lambda grad, out, _x: grad * (1 - out * out), on_arrays=True)
sigmoid: Unary = unary("sigmoid", _sigmoid,
                       lambda grad, out, _x: grad * out * (1 - out), on_arrays=True)
softplus: Unary = unary("softplus", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),  # log(1 + exp(x))
                        lambda grad, _out, x: grad * sigmoid(x))

relu: Unary = method(Op("relu", lambda x: kernels.basics(x).rectify(x, x),
                        lambda grad, out, _x: _rectify(grad, out.detach())))
clone: Unary = method(Op("clone", lambda x: kernels.basics(x).copy(x),
                         lambda grad, _out, _x: grad))
_rectify: Op = Op("rectify", lambda x, test: kernels.basics(x).rectify(x, test),  # x, but 0 where test <= 0
                  lambda grad, _out, _x, test: _rectify(grad, test))
cast = Op("cast", quietly(lambda x, dtype: x.astype(dtype)),
          lambda grad, _out, _x, _dtype: grad)  # the tape casts each gradient to its input's type
transfer = Op("transfer", lambda x, to, _back: move(x, to),
              lambda grad, _out, _x, _to, back: grad.to(back))
_where = Op("where", quietly(lambda a, b, condition: np.where(condition, a, b)),
            lambda grad, _out, _a, _b, condition: where(condition, grad, 0),
            lambda grad, _out, _a, _b, condition: where(condition, 0, grad))
_clamp = Op("clamp", quietly(lambda x, low, high: np.minimum(np.maximum(x, low), high)),
            lambda grad, _out, x, low, high: _where(grad, 0, ~((x < low) | (x > high))), on_arrays=True)
# fmt: on

# These have no derivative.
sign: Unary = unary("sign", np.sign, floats=False)
round: Unary = unary("round", lambda x: np.rint(x) if x.dtype.kind == "f" else x.copy(), floats=False)
isnan: Unary = unary("isnan", np.isnan, floats=False)
isfinite: Unary = unary("isfinite", np.isfinite, floats=False)
eq: Binary = binary("eq", np.equal)
ne: Binary = binary("ne", np.not_equal)
lt: Binary = binary("lt", np.less)
le: Binary = binary("le", np.less_equal)
gt: Binary = binary("gt", np.greater)
ge: Binary = binary("ge", np.greater_equal)
bitwise_and: Binary = binary("and", np.bitwise_and)
bitwise_or: Binary = binary("or", np.bitwise_or)
bitwise_not: Unary = unary("not", np.invert, floats=False)
floor_divide: Binary = binary("floor_divide", np.floor_divide)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """a where the condition holds, and b elsewhere."""
    if not isinstance(condition, autograd.Tensor) or condition.dtype != boolean:
        raise RuntimeError(f"Expected the condition to be a boolean tensor, got {condition!r}.")
    a, b = pair(a, b)
    for x in (a, b):
        if isinstance(x, autograd.Tensor) and x.ndim:
            same_device(x, condition)
    return _where(*(x.to(condition.device) if isinstance(x, autograd.Tensor) else x for x in (a, b)), condition)


def remainder(a: Operand, b: Operand) -> Tensor:
    """a % b, with the sign of b."""
    return a - floor_divide(a, b) * b


def minimum(a: Tensor, b: Operand) -> Tensor:
    """The smaller of each pair of elements."""
    return -maximum(-a, -b)


def clamp(x: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    """x, brought within the bounds. Where it was outside them, the gradient is 0."""
    if type(min) in (int, float) and type(max) in (int, float) and x.is_floating_point():
        return _clamp(x, min, max)
    return clamp_by_parts(x, min, max)


def clamp_by_parts(x: Tensor, min: float | None, max: float | None) -> Tensor:
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)
