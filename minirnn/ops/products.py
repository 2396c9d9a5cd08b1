"""Matrix products. Read `on_cpu(name, f)` as just f: it is only for speed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from minirnn import kernels
from minirnn.autograd.tape import Op, Value, apply
from minirnn.kernels import on_cpu
from minirnn.kernels.interface import Array
from minirnn.ops.operands import checked, same_dtype
from minirnn.ops.reductions import sum_rows

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product, which is also written `a @ b`.

    Parameters
    ----------
    a : Tensor of shape (..., M, K) or (K,)
        A matrix, a batch of matrices, or a vector.
    b : Tensor of shape (..., K, N) or (K,)
        Likewise. The two batches are broadcast to one shape.

    Returns
    -------
    Tensor of shape (..., M, N)
        Without M if a is a vector, and without N if b is.
    """
    same_dtype(a, b)
    left = a.array.shape
    right = b.array.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise RuntimeError(f"Cannot multiply shapes {left} and {right}.")
    if len(right) == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if len(left) == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    if len(left) > len(right) == 2:  # one product of all the rows, and not a batch of small ones
        return apply(LINEAR, a, b.mT, None)
    return apply(MATMUL, a, b)


def _matmul(a: Array, b: Array) -> Array:
    if a.ndim == b.ndim == 2:
        return kernels.basics(a).matmul(a, b)
    return kernels.basics(a).batch_matmul(a, b)


MATMUL: Op = Op(
    "matmul",
    on_cpu("matmul", _matmul),
    on_cpu("matmul_da", lambda grad, out, a, b: MATMUL(grad, b.mT)),
    on_cpu("matmul_db", lambda grad, out, a, b: MATMUL(a.mT, grad)),
    keeps=["second", "first"],
    fresh=True,
)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, as one operation.

    Parameters
    ----------
    x : Tensor of shape (..., I)
        Any number of rows, with I features each.
    weight : Tensor of shape (O, I)
        One row for each output.
    bias : Tensor of shape (O,), optional
        Added to every row of the result.

    Returns
    -------
    Tensor of shape (..., O)
    """
    same_dtype(x, weight, bias)
    shape = weight.array.shape
    if len(shape) != 2 or x.array.shape[-1:] != shape[1:]:
        raise RuntimeError(f"Expected x of shape (..., I) and a weight of (O, I), got {x.shape} and {weight.shape}.")
    if bias is not None and bias.array.shape != shape[:1]:
        raise RuntimeError(f"Expected a bias of shape {weight.shape[:1]}, got {bias.shape}.")
    return apply(LINEAR, x, weight, bias)


def as_matrix(x: Value) -> Value:
    """(..., N) as (rows, N), for an array or a tensor."""
    if x.ndim == 2:
        return x
    shape = x.shape
    return x.reshape(math.prod(shape[:-1]), shape[-1])


def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    if x.ndim == 2:
        return kernels.basics(x).matmul(x, weight.T, bias)
    return _linear(as_matrix(x), weight, bias).reshape(*x.shape[:-1], len(weight))


LINEAR: Op = Op(
    "linear",
    on_cpu("linear", _linear),
    on_cpu("linear_dx", lambda grad, out, x, weight, bias: LINEAR(grad, weight.mT, None)),
    on_cpu("linear_dweight", lambda grad, out, x, weight, bias: MATMUL(as_matrix(grad).mT, as_matrix(x))),
    on_cpu("linear_dbias", lambda grad, out, x, weight, bias: sum_rows(as_matrix(grad))),
    keeps=["second", "first"],
    fresh=True,
)


def mm(a: Tensor, b: Tensor) -> Tensor:
    """The product of the matrices `a`, of shape (M, K), and `b`, of shape (K, N). Unlike `@`, it never broadcasts."""
    return _strict_product(a, b, 2)


def bmm(a: Tensor, b: Tensor) -> Tensor:
    """The B products of `a`, of shape (B, M, K), and `b`, of shape (B, K, N). Unlike `@`, it never broadcasts."""
    return _strict_product(a, b, 3)


def _strict_product(a: Tensor, b: Tensor, ndim: int) -> Tensor:
    left = checked(a).array.shape
    right = checked(b).array.shape
    if not len(left) == len(right) == ndim or left[:-2] != right[:-2]:
        raise RuntimeError(f"Expected {ndim} dimensions each, got {left} and {right}. Only @ broadcasts.")
    return matmul(a, b)
