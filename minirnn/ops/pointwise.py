"""Functions of each element of one tensor, each with its derivative under it.

`on_cpu` and `fresh` are only for speed. Read `on_cpu(name, f)` as just f: it hands f's work to a compiled kernel where
there is one. `quietly(f)` is f without NumPy's warnings.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from minirnn import autograd, kernels
from minirnn.autograd.dtypes import get_default_dtype
from minirnn.autograd.tape import Op, apply
from minirnn.kernels import on_cpu
from minirnn.kernels.devices import move
from minirnn.kernels.interface import Array
from minirnn.kernels.quiet import quietly
from minirnn.ops.operands import checked

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor


def floating(x: Tensor) -> Tensor:
    """x in a floating-point type: as it is, if it has one."""
    if isinstance(x, autograd.Tensor) and x.array.dtype.kind == "f":
        return x
    return checked(x).to(get_default_dtype())


# ---- Activations


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent of each element of `x`, from -1 to 1."""
    return apply(TANH, floating(x))


TANH = Op(
    "tanh",
    on_cpu("tanh", quietly(np.tanh)),
    on_cpu("tanh_backward", lambda grad, out, x: grad * (1 - out * out)),
    keeps=["out"],
    fresh=True,
)


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x)) for each element of `x`, from 0 to 1."""
    return apply(SIGMOID, floating(x))


def _sigmoid(x: Array) -> Array:
    squashed: Array = 1 / (1 + np.exp(-x))  # exp may overflow to inf, and then this is exactly 0
    return squashed


SIGMOID = Op(
    "sigmoid",
    on_cpu("sigmoid", quietly(_sigmoid)),
    on_cpu("sigmoid_backward", lambda grad, out, x: grad * out * (1 - out)),
    keeps=["out"],
    fresh=True,
)


def relu(x: Tensor) -> Tensor:
    """Each element of `x` if it is above 0, and otherwise 0."""
    return apply(RELU, checked(x))


def _rectify(x: Array, test: Array) -> Array:
    """x, but 0 where test <= 0."""
    return kernels.basics(x).rectify(x, test)


RELU = Op(
    "relu",
    on_cpu("relu", lambda x: _rectify(x, x)),
    on_cpu("relu_backward", lambda grad, out, x: RECTIFY(grad, out)),
    keeps=["out"],
    fresh=True,
)
RECTIFY: Op = Op(
    "rectify",
    _rectify,
    lambda grad, out, x, test: RECTIFY(grad, test),
    lambda grad, out, x, test: None,  # a small change in the test changes nothing
    keeps=["second"],
)


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)) for each element of `x`: a smooth `relu`."""
    return apply(SOFTPLUS, floating(x))


def _softplus(x: Array) -> Array:
    smooth: Array = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))  # so that exp cannot overflow
    return smooth


SOFTPLUS = Op(
    "softplus", on_cpu("softplus", quietly(_softplus)), lambda grad, out, x: grad * SIGMOID(x), keeps=["input"]
)


# ---- Other functions


def neg(x: Tensor) -> Tensor:
    """Each element of `x` with the opposite sign: the same as `-x`."""
    return apply(NEG, checked(x))


NEG = Op("neg", np.negative, lambda grad, out, x: -grad)


def abs(x: Tensor) -> Tensor:
    """Each element of `x` without its sign."""
    return apply(ABS, checked(x))


ABS = Op("abs", np.abs, lambda grad, out, x: grad * SIGN(x), keeps=["input"])


def exp(x: Tensor) -> Tensor:
    """e to the power of each element of `x`."""
    return apply(EXP, floating(x))


EXP = Op(
    "exp",
    on_cpu("exp", quietly(np.exp)),
    on_cpu("exp_backward", lambda grad, out, x: grad * out),
    keeps=["out"],
    fresh=True,
)


def log(x: Tensor) -> Tensor:
    """The natural logarithm of each element of `x`."""
    return apply(LOG, floating(x))


LOG = Op("log", quietly(np.log), lambda grad, out, x: grad / x, keeps=["input"])


def sqrt(x: Tensor) -> Tensor:
    """The square root of each element of `x`."""
    return apply(SQRT, floating(x))


SQRT = Op("sqrt", quietly(np.sqrt), lambda grad, out, x: grad / (2 * out), keeps=["out"])


def sin(x: Tensor) -> Tensor:
    """The sine of each element of `x`, which is in radians."""
    return apply(SIN, floating(x))


SIN: Op = Op("sin", quietly(np.sin), lambda grad, out, x: grad * COS(x), keeps=["input"])


def cos(x: Tensor) -> Tensor:
    """The cosine of each element of `x`, which is in radians."""
    return apply(COS, floating(x))


COS: Op = Op("cos", quietly(np.cos), lambda grad, out, x: -grad * SIN(x), keeps=["input"])


# ---- Copies


def clone(x: Tensor) -> Tensor:
    """A copy of `x` in memory of its own. Gradients flow back through it."""
    return apply(CLONE, checked(x))


CLONE = Op("clone", lambda x: kernels.basics(x).copy(x), lambda grad, out, x: grad)

# The tape casts each gradient to its input's type, so the rule need not.
CAST = Op("cast", quietly(lambda x, dtype: x.astype(dtype)), lambda grad, out, x, dtype: grad)
TRUNCATE = Op("cast", CAST.forward)  # to integers or booleans, which have no gradient
TRANSFER: Op = Op(
    "transfer",
    lambda x, to, back: move(x, to),
    lambda grad, out, x, to, back: TRANSFER(grad, back, to),
)


# ---- These have no derivative


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1 for each element of `x`."""
    return apply(SIGN, checked(x))


SIGN: Op = Op("sign", quietly(np.sign))


def round(x: Tensor) -> Tensor:
    """The nearest whole number to each element of `x`. A half goes to the even one."""
    return apply(ROUND, checked(x))


ROUND = Op("round", quietly(lambda x: np.rint(x) if x.dtype.kind == "f" else x.copy()))
