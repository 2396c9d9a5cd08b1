"""From scores to probabilities, and to their logarithms."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from minirnn.autograd.tape import Op, Value, apply
from minirnn.kernels import on_cpu
from minirnn.kernels.interface import Array
from minirnn.kernels.quiet import quietly
from minirnn.ops.choosing import where
from minirnn.ops.ordering import amax
from minirnn.ops.pointwise import floating
from minirnn.ops.reductions import SUM, Dims
from minirnn.ops.shapes import axis_of

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor


def softmax(x: Tensor, dim: int) -> Tensor:
    """Turns the scores `x` into probabilities: exp(x), scaled to add up to 1 along the dimension `dim`.

    Examples
    --------
    >>> import minirnn as mr
    >>> mr.tensor([0.0, 0.0, 1.0]).softmax(-1)
    tensor([0.2119, 0.2119, 0.5761])
    """
    return apply(SOFTMAX, floating(x), axis_of(x, dim))


def _shifted(x: Array, axis: int) -> Array:
    """At most 0, so that exp cannot overflow. A shift changes no probability."""
    shifted: Array = x - x.max(axis, keepdims=True) if x.size else x
    return shifted


def _softmax(x: Array, axis: int) -> Array:
    e = np.exp(_shifted(x, axis))
    p: Array = e / e.sum(axis, keepdims=True)
    return p


def _sum_along(x: Value, axis: int) -> Value:
    return SUM(x, (axis,), True, x.shape) if x.ndim else x


SOFTMAX = Op(
    "softmax",
    on_cpu("softmax", quietly(_softmax)),
    on_cpu("softmax_backward", lambda grad, out, x, axis: out * (grad - _sum_along(grad * out, axis))),
    keeps=["out"],
    fresh=True,
)


def log_softmax(x: Tensor, dim: int) -> Tensor:
    """The logarithm of the softmax of `x` along the dimension `dim`. It stays accurate where a probability is tiny."""
    return apply(LOG_SOFTMAX, floating(x), axis_of(x, dim))


def _log_softmax(x: Array, axis: int) -> Array:
    shifted = _shifted(x, axis)
    log_p: Array = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return log_p


LOG_SOFTMAX = Op(
    "log_softmax",
    on_cpu("log_softmax", quietly(_log_softmax)),
    on_cpu("log_softmax_backward", lambda grad, out, x, axis: grad - SOFTMAX(out, axis) * _sum_along(grad, axis)),
    keeps=["out"],
    fresh=True,
)


def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(x))) of `x` over the dimensions `dim`, which `keepdim` leaves in place. It cannot overflow."""
    top = amax(floating(x).detach(), dim, keepdim=True)
    top = where(top.isfinite(), top, 0)
    total = (x - top).exp().sum(dim, keepdim)
    return total.log() + top.reshape(total.shape)
